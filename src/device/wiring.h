/* A lane's life: how its links are joined to its engine, and cut off from it. */
#pragma once
#include "abi/protocol.h"
#include "device/lane_state.h"

/* What a new lane is made from. */
struct lane_plan {
	const struct lane_commons *commons;
	const struct settings *settings;
	struct capture *capture; /* may be NULL */
	uint32_t index;		 /* in the process's lane_table */
	uint32_t device;
	uint32_t lane_id; /* as the agent has granted it */
	struct port_state port;
};

/* Takes over `sockets`. Returns NULL with errno. */
struct lane *lane_new(const struct lane_plan *plan, struct fd_list *sockets);

/* For an abandoned lane that nobody can reach any more. */
void lane_free(struct lane *lane);

/* The rest need the lock. */

/* Sends what a fault or --hostile has delayed, since a lane that ends must not lose it. */
void lane_send_delayed(struct lane *lane);

/* Cuts the lane off from all that it shares. */
void lane_abandon(struct lane *lane);

/* While its port is forced down, a lane drops every packet in both directions. */
void lane_set_port(struct lane *lane, struct port_state port);

/* Takes up the interfaces' present MTUs and MAC addresses. */
void lane_read_interfaces(struct lane *lane, const struct settings *settings);

/* Settles which link a connected QP takes to `dest_qp`, and gets its memory. Returns 0 or an errno.
 */
int lane_choose_link(struct lane *lane, struct route *route, uint32_t dest_qp);
