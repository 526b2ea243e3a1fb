/* Slots, which are the top bits of QP numbers; the memory of their pairs; and their groups. */
#pragma once

#include "agent/state.h"

/* Takes the vault's board, or makes one. Returns 0 or an errno. */
int slots_init(void);
void slots_restore(void);

/* The board's file. */
int slots_memory(void);

/* Whether the rest is better kept for processes that have none. */
bool slots_are_scarce(void);

/* Adds a slot to the owner's. Returns 0 if there is none left. */
uint16_t slot_open(struct client *owner, uint32_t device, uint64_t wake_name);
/* Tells its peers, and keeps its counters. */
void slot_close(uint16_t slot);

/* NULL if the slot is free, or no slot at all. */
struct client *slot_owner(uint32_t slot);

/* A NULL `gid` leaves every group. */
int slot_join(uint32_t slot, const struct in6_addr *gid);
void slot_leave(uint32_t slot, const struct in6_addr *gid);

void slots_sum_counters(uint32_t device, struct counters *sum);
