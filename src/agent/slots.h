/* Slots, which are the top bits of QP numbers; the memory of their pairs; and their groups. */
#pragma once

#include "agent/state.h"

/* Returns the board's descriptor, or -1. */
int slots_init(void);

/* Returns 0 if there is none left. */
uint16_t slot_open(struct client *owner, uint32_t device);
/* Tells its peers, and keeps its counters. */
void slot_close(uint16_t slot);

/* NULL if the slot is free, or no slot at all. */
struct client *slot_owner(uint32_t slot);

/* Answers MESSAGE_PAIR. The descriptors are the caller's to close. Returns 0 or an errno. */
int slot_pair(struct message_lane *request, struct fd_list *fds);

void slot_paired(const struct message_lane *request);

/* A NULL `gid` leaves every group. */
int slot_join(uint32_t slot, const struct in6_addr *gid);
void slot_leave(uint32_t slot, const struct in6_addr *gid);

void slots_sum_counters(uint32_t device, struct counters *sum);
