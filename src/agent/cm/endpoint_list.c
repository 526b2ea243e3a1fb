/* Describes each endpoint as the kernel describes an rdma_cm id. */
#include "agent/cm/endpoint_list.h"

#include "agent/cm/endpoint.h"
#include "base/sys.h"

static enum listed_id_state listed_state(const struct endpoint *endpoint)
{
	if (endpoint->connection.state != CM_IDLE)
		return endpoint->disconnected ? LISTED_ID_DISCONNECT : LISTED_ID_CONNECT;
	return endpoint->binding.listening ? LISTED_ID_LISTEN : LISTED_ID_ADDR_BOUND;
}

static enum listed_id_wait listed_wait(const struct endpoint *endpoint)
{
	if (endpoint->connection.state == CM_REQ_RECEIVED)
		return endpoint->listener ? ID_AWAITS_READER : ID_AWAITS_ACCEPT;
	return endpoint->connection.state == CM_REQ_SENT ? ID_AWAITS_PEER : ID_AWAITS_NOTHING;
}

static struct object_facts describe(const struct endpoint *endpoint, pid_t pid)
{
	struct object_facts facts = {
		.kind = LISTED_CM_ID,
		.pid = pid,
		.number = handle_of(endpoint),
		.id = { .source = endpoint->source.endpoint,
			.destination = endpoint->destination,
			.qpn = endpoint->connection.local_qpn,
			.space = endpoint->source.space,
			.state = listed_state(endpoint),
			.wait = listed_wait(endpoint),
			.process = endpoint->client->number },
	};

	/* An id on the wildcard is on no device until it listens, and then on all. */
	if (!gid_is_wildcard(&facts.id.source.address) || endpoint->connection.state != CM_IDLE) {
		facts.devices = (uint8_t)(1U << endpoint->device);
		facts.port = 1;
	} else if (endpoint->binding.listening) {
		facts.devices = UINT8_MAX;
	}
	return facts;
}

int endpoints_list(void)
{
	size_t size = 0;

	list_for_each(client, &clients, struct client, node)
		size += client->endpoint_count * sizeof(struct object_facts);

	int fd = sys_sealed_memfd("urnic-ids", size);

	if (fd < 0 || !size)
		return fd;

	struct object_facts *all = sys_map(fd, size), *next = all;

	if (!all) {
		fd_close(fd);
		return -1;
	}
	list_for_each(client, &clients, struct client, node) {
		pid_t pid = client_pid(client);

		list_for_each(endpoint, &client->endpoints, struct endpoint, client_node)
			*next++ = describe(endpoint, pid);
	}
	sys_unmap(all, size);
	return fd;
}
