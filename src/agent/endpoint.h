/* The agent's half of one rdma_cm id. The ledger has a copy, in which the pointers mean nothing. */
#pragma once
#include "agent/bindings.h"
#include "agent/state.h"
#include "cm/cm.h"

/* No kind of notice comes twice. */
#define MAX_NOTICES (CM_NOTICE_TIME_WAIT_OVER - CM_NOTICE_REQUEST + 1)

struct endpoint {
	struct table_entry by_handle;
	struct list client_node, changed_node;
	struct client *client; /* NULL once abandoned */
	uint32_t client_number;
	record_id record;
	struct binding binding;
	struct cm_filter *filter;
	uint8_t device;
	int8_t priority; /* of its messages' tags; -1 for the connection's own */
	uint32_t backlog, unread;
	uint32_t listener; /* of a request that the program has not read yet */
	struct port *port; /* held open until the connection has said its last */
	struct cm_connection connection;

	/* For endpoints_list(). The ends of a connection are those that its request named. */
	struct cm_address source;
	struct ip_endpoint destination;
	bool disconnected;

	/* The last command, and each notice so far, in case the agent dies before the client has
	 * them. */
	uint32_t serial;
	int status;
	uint64_t notice_sequences[MAX_NOTICES]; /* by kind; 0 if there was none */
	struct route from;
	struct cm_message offer, ending;
};

static inline uint32_t handle_of(const struct endpoint *endpoint)
{
	return (uint32_t)endpoint->by_handle.key;
}
