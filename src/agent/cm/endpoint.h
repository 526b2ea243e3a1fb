/* The agent's half of one rdma_cm id. The ledger has a copy, in which the pointers mean nothing. */
#pragma once
#include "agent/cm/bindings.h"
#include "agent/core/client.h"
#include "cm/cm.h"
#include "host/rtnetlink.h"

/* Only the last kind of notice can come twice, and one of those says as much as several. */
#define MAX_NOTICES (CM_NOTICE_PEER_MOVED - CM_NOTICE_REQUEST + 1)

struct endpoint {
	struct table_entry by_handle; /* its key is the handle by which the client names it */
	struct list client_node;      /* in its client's `endpoints` */
	struct list changed_node;     /* linked while the ledger's copy is out of date */
	struct client *client;	      /* NULL once abandoned */
	uint32_t client_number; /* by which the next agent finds the client; 0 once abandoned */
	record_id record;
	struct binding binding;	  /* zeroed for a request, which has its listener's port */
	struct cm_filter *filter; /* may be NULL */
	uint8_t device;
	int8_t priority;	  /* of its messages' tags; -1 for the connection's own */
	uint32_t backlog, unread; /* a listener's limit, and its requests that count against it */
	uint32_t listener;	  /* the handle, for a request that the program has not read yet */
	struct port *port;	  /* held open until the connection has sent its last message */
	struct cm_connection connection;

	/* For endpoints_list(). The ends of a connection are those that its request named. */
	struct cm_address source;
	struct ip_endpoint destination;
	bool disconnected;

	struct host_neighbour neighbour; /* the peer, as the id last heard of it; may be zeroed */
	bool came_early;		 /* its request had to wait for the listener */

	bool muted;	  /* its host has crashed */
	uint32_t process; /* as client_number, but it stays, for the rules on its last messages */

	/* The last command, and each notice so far, in case the agent dies before the client has
	 * them. */
	uint32_t serial;
	int status;				/* what that command returned */
	uint64_t notice_sequences[MAX_NOTICES]; /* by kind; 0 if there was none */
	struct route from;			/* the way by which its request came */
	struct cm_message offer;		/* the peer's request or reply */
	struct cm_message ending;		/* the peer's rejection or disconnection */
};

static inline uint32_t handle_of(const struct endpoint *endpoint)
{
	return (uint32_t)endpoint->by_handle.key;
}
