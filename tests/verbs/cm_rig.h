/* rdma_cm ids for tests on a host whose eth0 has the address OWN. */
#pragma once

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include "rig.h"

#define OWN "198.51.100.1"

/* It lasts for a few calls. The text may have a scope, as in fe80::1%eth0. */
static inline struct sockaddr *address(const char *text, int port)
{
	static struct sockaddr_in6 ring[4];
	static unsigned int next;
	struct sockaddr_in6 *copy = &ring[next++ % COUNT(ring)];
	struct addrinfo *found;

	assert_ok(
		getaddrinfo(text, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found));
	memcpy(copy, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	copy->sin6_port = htons(port);
	return (struct sockaddr *)copy;
}

/* On a channel of its own. */
static inline struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(rdma_create_event_channel(), &id, NULL, space));
	return id;
}

static inline int port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

static inline struct rdma_cm_event take(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event, copy;

	assert_true(readable(id->channel->fd, 30000));
	assert_ok(rdma_get_cm_event(id->channel, &event));
	copy = *event;
	rdma_ack_cm_event(event);
	assert_string_equal(rdma_event_str(copy.event), rdma_event_str(type));
	return copy;
}

static inline struct rdma_cm_id *bound_to(const char *text, enum rdma_port_space space)
{
	struct rdma_cm_id *id = new_id(space);

	assert_ok(rdma_bind_addr(id, address(text, 0)));
	return id;
}

static inline struct rdma_cm_id *listening_on(const char *text)
{
	struct rdma_cm_id *id = bound_to(text, RDMA_PS_TCP);

	assert_ok(rdma_listen(id, 4));
	return id;
}

static inline struct rdma_cm_id *resolved(const char *text, int port)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_ok(rdma_resolve_addr(id, NULL, address(text, port), 20000));
	take(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	return id;
}

static inline struct rdma_cm_id *routed(const char *text, int port)
{
	struct rdma_cm_id *id = resolved(text, port);

	assert_ok(rdma_resolve_route(id, 20000));
	take(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

/* For an id without a QP. No two have the same number, or one connection would be stale. */
static inline struct rdma_conn_param *offer(void)
{
	static struct rdma_conn_param param;

	param.qp_num = (param.qp_num ?: (uint32_t)getpid() << 8) + 1;
	return &param;
}

/* Connects as far as the client's CONNECT_RESPONSE. Returns the server's id. */
static inline struct rdma_cm_id *answered(struct rdma_cm_id *client, struct rdma_cm_id *listener)
{
	assert_ok(rdma_connect(client, offer()));

	struct rdma_cm_id *server = take(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id;

	assert_ok(rdma_accept(server, offer()));
	take(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	return server;
}

/* Of the type IBV_QPT_XRC_SEND or _RECV: bound with RAI_PASSIVE, or else with a route to OWN. */
static inline struct rdma_cm_id *xrc_id(int type, int flags, const char *port)
{
	struct rdma_addrinfo *found, hints = { .ai_flags = flags | RAI_NUMERICHOST,
					       .ai_family = AF_INET,
					       .ai_qp_type = type,
					       .ai_port_space = RDMA_PS_IB };
	struct rdma_cm_id *id;

	assert_ok(rdma_getaddrinfo(OWN, port, &hints, &found));
	assert_ok(rdma_create_ep(&id, found, NULL, NULL));
	assert_ok(rdma_migrate_id(id, rdma_create_event_channel()));
	rdma_freeaddrinfo(found);
	return id;
}
