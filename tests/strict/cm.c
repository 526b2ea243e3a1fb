/* What Linux's connection manager refuses. link/changes.sh gives it a host with an eth0. */
#include "modes.h"
#include "verbs/cm_rig.h"

/* The errno of a call that returns -1, or 0. */
#define error_of(call) ((call) ? errno : 0)

REFUSED(a_second_listen, "listen again")
{
	assert_int_equal(error_of(rdma_listen(listening_on(OWN), 8)), if_strict(EINVAL));
}

REFUSED(a_route_without_a_timeout, "timeout of 0")
{
	assert_int_equal(error_of(rdma_resolve_route(resolved(OWN, 1), 0)), if_strict(EINVAL));
}

REFUSED(a_route_to_loopback_or_a_wildcard, "RoCE has no route to")
{
	static const char *const peers[] = { "::1", "127.0.1.1", "0.0.0.0", "::" };

	for (size_t i = 0; i < COUNT(peers); i++)
		assert_int_equal(error_of(rdma_resolve_route(resolved(peers[i], 1), 1000)),
				 if_strict(ENODEV));
}

MISTAKE(a_connection_to_127_0_0_1_is_only_explained, NULL,
	"a card would refuse a route to 127.0.0.1")
{
	struct rdma_cm_id *listener = listening_on("0.0.0.0");

	answered(routed("127.0.0.1", port_of(listener)), listener);
}

TEST(what_linux_allows_is_not_named)
{
	if (!rerun_with(STRICT " URNIC_CHECK=strict")) {
		assert_null(strstr(printed, "urnic:"));
		return;
	}

	struct rdma_cm_id *listener = listening_on("0.0.0.0"), *other = new_id(RDMA_PS_TCP);
	struct rdma_cm_id *client = routed(OWN, port_of(listener)),
			  *server = answered(client, listener);

	assert_ok(rdma_establish(client));
	take(server, RDMA_CM_EVENT_ESTABLISHED);
	assert_true(!rdma_disconnect(client) && !rdma_disconnect(client));
	assert_ok(rdma_set_option(other, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &(int){ 1 },
				  sizeof(int)));
	assert_ok(rdma_bind_addr(other, address("2001:db8::1", port_of(listener))));
	assert_ok(rdma_listen(other, -1));
	other = bound_to(OWN, RDMA_PS_TCP);
	assert_ok(rdma_resolve_addr(other, NULL, address("0.0.0.0", 1), 0));
	take(other, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(other, 1));
	assert_ok(rdma_join_multicast(bound_to(OWN, RDMA_PS_UDP), address("239.1.2.3", 0), NULL));
}

REFUSED(a_port_that_loopback_or_the_other_ip_version_has,
	"to Linux a loopback address is a wildcard")
{
	int port = port_of(bound_to("127.0.0.1", RDMA_PS_TCP));

	assert_int_equal(error_of(rdma_bind_addr(new_id(RDMA_PS_TCP), address(OWN, port))),
			 if_strict(EADDRNOTAVAIL));
	port = port_of(bound_to("0.0.0.0", RDMA_PS_TCP));
	assert_int_equal(
		error_of(rdma_bind_addr(new_id(RDMA_PS_TCP), address("2001:db8::1", port))),
		if_strict(EADDRNOTAVAIL));
}

REFUSED(an_address_that_no_device_has, "no device has the address")
{
	assert_int_equal(error_of(rdma_bind_addr(new_id(RDMA_PS_TCP), address("198.18.7.1", 0))),
			 if_strict(ENODEV));
	assert_int_equal(error_of(rdma_bind_addr(new_id(RDMA_PS_TCP), address("fe80::1%lo", 0))),
			 if_strict(ENODEV));
}

REFUSED(a_low_port_for_root_without_its_capability, "needs CAP_NET_BIND_SERVICE")
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(error_of(rdma_bind_addr(id, address(OWN, 80))), if_strict(EACCES));
	assert_ok(rdma_destroy_id(id));
}

REFUSED(an_ipv6_group_on_roce_v2, "no IPv6 group")
{
	struct rdma_cm_id *id = bound_to("2001:db8::1", RDMA_PS_UDP);

	assert_int_equal(error_of(rdma_join_multicast(id, address("ff0e::5", 0), NULL)),
			 if_strict(524));
}

REFUSED(a_qp_for_a_listener, "an id that listens")
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };

	assert_int_equal(error_of(rdma_init_qp_attr(listening_on(OWN), &attr, &(int){ 0 })),
			 if_strict(EINVAL));
}

MISTAKE(a_qp_for_a_connection_that_has_ended, NULL, "whose connection has ended")
{
	struct rdma_cm_id *listener = listening_on(OWN), *client = routed(OWN, port_of(listener));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };

	assert_ok(rdma_connect(client, offer()));
	assert_ok(rdma_reject(take(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id, NULL, 0));
	take(client, RDMA_CM_EVENT_REJECTED);
	assert_int_equal(error_of(rdma_init_qp_attr(client, &attr, &(int){ 0 })),
			 if_strict(EINVAL));
}

REFUSED(an_accept_at_the_end_that_connects, "needs rdma_establish")
{
	struct rdma_cm_id *listener = listening_on(OWN), *client = routed(OWN, port_of(listener));
	struct rdma_cm_id *server = answered(client, listener);

	assert_int_equal(error_of(rdma_accept(client, offer())), if_strict(EINVAL));
	take(server, is_strict() ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_ESTABLISHED);
}

REFUSED(a_senders_calls_on_the_id_of_an_xrc_target, "the id of an XRC receive QP")
{
	struct rdma_cm_id *id = xrc_id(IBV_QPT_XRC_RECV, 0, "7005");

	assert_int_equal(error_of(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
						  &(uint8_t){ 14 }, 1)),
			 if_strict(EINVAL));
	assert_int_equal(error_of(rdma_connect(id, offer())), if_strict(EINVAL));
	assert_ok(rdma_destroy_id(id));
}

REFUSED(an_xrc_sender_that_listens, "needs a listener of the type")
{
	struct rdma_cm_id *listener = xrc_id(IBV_QPT_XRC_SEND, RAI_PASSIVE, "7006");
	struct rdma_cm_id *sender = xrc_id(IBV_QPT_XRC_SEND, 0, "7006");

	assert_true(!rdma_listen(listener, 1) && !rdma_connect(sender, offer()));
	if (is_strict())
		take(sender, RDMA_CM_EVENT_REJECTED);
	else
		take(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_ok(rdma_destroy_id(listener));
}
