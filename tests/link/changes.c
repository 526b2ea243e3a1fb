/* The host's addresses, neighbours and range of ports change. changes.sh gives it the host. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>

#include "strict/modes.h"
#include "verbs/cm_rig.h"

#define EXTRA "198.18.5.1"
#define ADD "address add " EXTRA "/24 dev eth0\n"
#define REMOVE "address del " EXTRA "/24 dev eth0\n"
#define TABLE_SIZE 32
/* What a port's event has in place of an object. */
#define PORT_1 ((void *)1)

/* One process runs all the commands, so nothing can look in between. */
static void ip(const char *commands)
{
	FILE *input = popen("ip -batch -", "w");

	fputs(commands, input);
	assert_ok(pclose(input));
}

/* -1 if the table lacks EXTRA. */
static int index_of_extra(void)
{
	union ibv_gid wanted, gid;

	inet_pton(AF_INET6, "::ffff:" EXTRA, &wanted);
	for (int index = 0; index < TABLE_SIZE; index++) {
		assert_ok(ibv_query_gid(rig.context, 1, index, &gid));
		if (!memcmp(&gid, &wanted, sizeof(gid)))
			return index;
	}
	return -1;
}

/* Returns what read() does. */
static ssize_t read_slot(const char *folder, int index, char text[64])
{
	char path[100];

	snprintf(path, sizeof(path), "/sys/class/infiniband/urnic0/ports/1/%s/%d", folder, index);

	int fd = open(path, O_RDONLY);

	assert_true(fd >= 0);

	ssize_t size = read(fd, memset(text, 0, 64), 63);

	assert_ok(close(fd));
	return size;
}

TEST(queries_events_and_sysfs_follow_an_address)
{
	struct ibv_gid_entry entry;
	char text[64];

	ip(ADD);

	int index = index_of_extra();

	assert_true(index >= 0);
	read_slot("gid_attrs/ndevs", index, text);
	assert_string_equal(text, "eth0\n");
	expect_event(IBV_EVENT_GID_CHANGE, PORT_1);

	ip(REMOVE);
	assert_int_equal(ibv_query_gid_ex(rig.context, 1, (uint32_t)index, &entry, 0), ENODATA);
	read_slot("gids", index, text);
	assert_string_equal(text, "0000:0000:0000:0000:0000:0000:0000:0000\n");
	assert_fails(read_slot("gid_attrs/ndevs", index, text), EINVAL);
	assert_fails(read_slot("gid_attrs/types", index, text), EINVAL);
	expect_event(IBV_EVENT_GID_CHANGE, PORT_1);
}

/* Makes EXTRA the rig's source. Returns its index. */
static int send_from_extra(void)
{
	ip(ADD);
	rig.attr.ah_attr.grh.sgid_index = (uint8_t)index_of_extra();
	inet_pton(AF_INET6, "::ffff:" OWN, &rig.attr.ah_attr.grh.dgid);
	/* The kernel notes when an address was added in hundredths of a second. */
	usleep(20000);
	return rig.attr.ah_attr.grh.sgid_index;
}

static void flap_and_use(int cached)
{
	ip(REMOVE ADD);
	errno = 0;
	assert_int_equal(ibv_create_ah(rig.pd, &rig.attr.ah_attr) ? 0 : errno, if_strict(ENODATA));
	assert_true(index_of_extra() >= 0 && (index_of_extra() != cached) == is_strict());
	ip(REMOVE);
}

REFUSED(a_cached_index_of_a_gid_that_a_qp_holds, "sgid_index [0-9]+ is stale")
{
	int cached = send_from_extra();

	open_pair();
	flap_and_use(cached);
}

REFUSED(one_that_an_address_handle_holds, "sgid_index [0-9]+ is stale")
{
	int cached = send_from_extra();

	make_ah();
	flap_and_use(cached);
}

REFUSED(one_that_a_listener_holds, "sgid_index [0-9]+ is stale")
{
	int cached = send_from_extra();

	listening_on(EXTRA);
	flap_and_use(cached);
}

TEST(an_index_stays_if_nothing_holds_it_or_only_the_link_flaps)
{
	if (!rerun_with(STRICT " URNIC_CHECK=strict")) {
		assert_null(strstr(printed, "stale"));
		return;
	}

	int cached = send_from_extra();

	open_pair();
	assert_true(!ibv_destroy_qp(a.qp) && !ibv_destroy_qp(b.qp) && !ibv_destroy_ah(make_ah()));
	ip(REMOVE ADD);
	make_ah();
	ip("link set eth0 down\n");
	assert_int_equal(index_of_extra(), cached);
	ip("link set eth0 up\naddress add fe80::1/64 dev eth0 nodad\n");
	make_ah();
	ip(REMOVE);
}

TEST(a_program_that_looks_again_is_not_named)
{
	if (!rerun_with("URNIC_CHECK=strict")) {
		assert_null(strstr(printed, "stale"));
		return;
	}
	send_from_extra();
	make_ah();
	ip(REMOVE ADD);
	rig.attr.ah_attr.grh.sgid_index = (uint8_t)index_of_extra();
	make_ah();
	ip(REMOVE);
}

TEST(only_a_bind_needs_the_scope_of_a_link_local_address)
{
	struct rdma_cm_id *listener = listening_on("fe80::1%eth0");

	assert_fails(rdma_bind_addr(new_id(RDMA_PS_TCP), address("fe80::1", 0)), EINVAL);
	answered(routed("fe80::1", port_of(listener)), listener);
	if (getenv("URNIC_NETDEV"))
		routed("fe80::2", 1);
}

TEST(an_id_is_told_when_its_peer_has_another_mac_address)
{
	if (!getenv("URNIC_NETDEV"))
		skip();
	ip("neighbour replace 198.51.100.8 lladdr 02:00:00:00:00:08 dev eth0\n"
	   "neighbour replace 198.51.100.9 lladdr 02:00:00:00:00:09 dev eth0\n");

	struct rdma_cm_id *id = routed("198.51.100.9", 1), *other = routed("198.51.100.8", 1);

	ip("neighbour replace 198.51.100.8 lladdr 02:00:00:00:00:08 dev eth0 nud stale\n"
	   "neighbour replace 198.51.100.9 lladdr 02:00:00:00:00:0a dev eth0\n");
	assert_int_equal(take(id, RDMA_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
	assert_false(readable(other->channel->fd, 0));
}

static void set_port_range(const char *range)
{
	FILE *file = fopen("/proc/sys/net/ipv4/ip_local_port_range", "w");

	assert_true(file && fputs(range, file) >= 0 && !fclose(file));
}

TEST(ports_come_from_the_hosts_range_and_are_shared_between_peers)
{
	set_port_range("5000 5001");

	int first = port_of(resolved(OWN, 1)), second = port_of(resolved(OWN, 1));

	assert_true(first + second == 10001 && abs(first - second) == 1);
	assert_fails(rdma_bind_addr(new_id(RDMA_PS_TCP), address(OWN, 0)), EADDRNOTAVAIL);
	assert_fails(rdma_resolve_addr(new_id(RDMA_PS_TCP), NULL, address(OWN, 1), 1000),
		     EADDRNOTAVAIL);
	assert_in_range(port_of(resolved(OWN, 2)), 5000, 5001);
	set_port_range("32768 60999");
}

TEST(an_xrc_sender_stays_connected_when_the_targets_id_is_destroyed)
{
	struct rdma_cm_id *listener = xrc_id(IBV_QPT_XRC_RECV, RAI_PASSIVE, "7006");
	struct rdma_cm_id *sender = xrc_id(IBV_QPT_XRC_SEND, 0, "7006");

	assert_ok(rdma_listen(listener, 1));

	struct rdma_cm_id *target = answered(sender, listener);

	assert_ok(rdma_establish(sender));
	take(target, RDMA_CM_EVENT_ESTABLISHED);
	assert_ok(rdma_destroy_id(target));
	assert_false(readable(sender->channel->fd, 100));
	assert_ok(rdma_disconnect(sender));
	assert_ok(take(sender, RDMA_CM_EVENT_DISCONNECTED).status);
	assert_ok(rdma_destroy_id(listener));
}
