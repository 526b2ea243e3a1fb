/* The processes that use the agent. The agent has one thread, so none of its state has a lock. */
#pragma once

#include "agent/core/ledger.h"
#include "agent/core/outbox.h"

struct client {
	struct list node; /* in `clients` */
	/* For its requests. Closed while it is absent: known from the ledger, but not yet back. */
	struct input socket;
	struct input death; /* its pidfd, if it could open one */
	record_id record;
	int commands_fd;		  /* our end of the socket of core/commands.h, or -1 */
	uint32_t number;		  /* unlike a pid, never used again */
	struct message_hello hello;	  /* its options */
	struct whoami whoami;		  /* set when it opens a feed */
	struct port_info info;		  /* empty unless it listens, and has several devices */
	struct cm_filter *filter;	  /* its --fault and --capture; may be NULL */
	struct capture *capture;	  /* that filter's, or NULL */
	struct fault_rules initial_rules; /* that --fault */
	uint32_t umad_count;		  /* of its open umadN files */
	uint32_t port_count;
	struct port *ports[MAX_NETDEVS]; /* those of hello.ifindex, in that order */
	uint32_t lane_count;
	uint16_t lanes[MAX_LANES]; /* its lane ids */
	struct outbox outbox;	   /* for the connection manager's notices */
	struct list endpoints;	   /* its rdma_cm ids, as struct endpoint */
	uint32_t endpoint_count;
	bool may_repeat; /* its next command may be one that the last agent carried out */
};

/* What the ledger has of a client. */
struct client_record {
	struct message_hello hello; /* with its number */
	struct port_info info;
};

extern struct list clients; /* sorted by number */

/* NULL if there is none with this number. */
struct client *client_find(uint32_t number);

/* Writes its record to the ledger. */
void client_save(const struct client *client);

/* 0 if the process is in a PID namespace that the agent cannot see. */
pid_t client_pid(const struct client *client);

/* The port that the client has opened on this interface, or NULL. */
struct port *client_port(const struct client *client, uint32_t ifindex);

/* Whether the client has opened the link and the interface that the route takes. */
bool client_may_use(const struct client *client, const struct route *route);
