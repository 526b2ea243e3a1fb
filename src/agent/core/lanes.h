/* Lane ids, which are the top bits of QP numbers; the memory of their pairs; and their groups. */
#pragma once

#include "abi/shared_state.h"
#include "agent/core/client.h"

/* The memory that every client maps. NULL until lanes_init(). */
extern struct shared_state *shared;

/* Whether `urnic fault` forces the device's port down. */
static inline bool device_is_down(uint32_t device)
{
	return device < MAX_DEVICES && shared->down >> device & 1;
}

static inline bool device_is_unplugged(uint32_t device)
{
	return device < MAX_DEVICES && shared->plugs[device] % 2;
}

/* Takes the vault's shared state, or makes one. Returns 0 or an errno. */
int lanes_init(void);
/* Gives the restored clients their lane ids, and ends the others. */
void lanes_restore(void);

/* The shared state's file. */
int lanes_memory(void);

/* Whether the rest is better kept for processes that have none. */
bool lane_ids_are_scarce(void);

/* Adds a lane id to the owner's. Returns 0 if there is none left. */
uint16_t lane_id_open(struct client *owner, uint32_t device, uint64_t wake_name);
/* Tells its peers, and keeps its counters. */
void lane_id_close(uint16_t lane_id);

/* NULL if the lane id is free, or no lane id at all. */
struct client *lane_id_owner(uint32_t lane_id);

/* For multicast groups. Joining returns 0 or an errno. A NULL `gid` leaves every group. */
int lane_id_join(uint32_t lane_id, const struct in6_addr *gid);
void lane_id_leave(uint32_t lane_id, const struct in6_addr *gid);

/* All that the agent and the lanes, open or closed, have counted for a device. */
void lanes_sum_counters(uint32_t device, struct counters *sum);
