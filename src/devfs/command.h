/* One command that the program wrote, and the handlers for each kind. They return 0 or an errno. */
#pragma once

#include "devfs/ids.h"

/* Two commands that are newer than the kernel headers that we build with. */
#define CMD_RESOLVE_IB_SERVICE 23
#define CMD_WRITE_CM_EVENT 24

/* The body of CMD_WRITE_CM_EVENT, by which a program queues an event of its own. */
struct write_cm_event {
	uint32_t id, reserved, event, status;
	uint64_t argument;
};

struct command {
	struct cm_channel *channel; /* the one that it was written to */
	struct cm_id *id;	    /* for the commands that name one */
	uint16_t response_size;	    /* of the program's buffer, in bytes */
	int cancel_state;	    /* the thread's own, for while it waits */

	/* The kernel's struct for each command. Whatever the program left out reads as zero. */
	union {
		struct rdma_ucm_create_id create;
		struct rdma_ucm_destroy_id destroy;
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_addr resolve;
		struct rdma_ucm_resolve_route resolve_route;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_disconnect disconnect;
		struct rdma_ucm_init_qp_attr qp_attr;
		struct rdma_ucm_get_event get_event;
		struct rdma_ucm_set_option option;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join_ip;
		struct rdma_ucm_join_mcast join;
		struct rdma_ucm_migrate_id migrate;
		struct write_cm_event write_event;
	};
};

/* Copies as much of a response as fits into the program's buffer. */
int command_respond(const struct command *command, uint64_t address, const void *response,
		    size_t size);

/* In connect.c. */
int command_listen(struct command *command);
int command_connect(struct command *command);
int command_accept(struct command *command);
int command_reject(struct command *command);
int command_disconnect(struct command *command);
int command_notify(struct command *command);

/* In setup.c. */
int command_create(struct command *command);
int command_destroy(struct command *command);
int command_bind_ip(struct command *command);
int command_bind(struct command *command);
int command_resolve_ip(struct command *command);
int command_resolve(struct command *command);
int command_resolve_route(struct command *command);
int command_set_option(struct command *command);
int command_write_event(struct command *command);
int command_join_ip(struct command *command);
int command_join(struct command *command);
int command_leave(struct command *command);

/* In queries.c. */
int command_query_route(struct command *command);
int command_query(struct command *command);
int command_qp_attr(struct command *command);
