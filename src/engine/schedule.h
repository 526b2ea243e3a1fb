/*
 * A tree of rate limits that QPs of any lanes share, as a ConnectX's scheduling elements are.
 *
 * No element exceeds its own limit. Each is assured a part of its parent's rate, by its weight
 * among its siblings. Beyond that it may send whenever its parent may, so what one leaves is not
 * lost.
 */
#pragma once

#include "base/base.h"

#define SCHEDULE_INDEX_BITS 12
#define SCHEDULE_DEPTH 8

/* All fields are atomic. */
struct schedule_element {
	uint32_t users;	 /* its owner, its children and its QPs; 0 if it is free */
	uint32_t parent; /* 0 for a root */
	uint32_t weight, children_weight;
	uint32_t limit_mbps; /* 0 for none */
	/* When its limit, and its assured rate, allow the next packet. */
	nanos limit_at, assured_at;
};

/* The process's, by their indexes. 0 stands for none. */
extern struct schedule_element schedule[1 << SCHEDULE_INDEX_BITS];

/* Returns a new element with one user, or 0 if there is no room or the tree would be too deep. */
uint32_t schedule_add(uint32_t parent);
/* `weight` is not 0. */
void schedule_set(uint32_t index, uint32_t weight, uint32_t limit_mbps);
/* For its owner. Returns false if it has other users. */
bool schedule_remove(uint32_t index);

/* When the next packet may leave. */
nanos schedule_free_at(uint32_t index);
/* A packet has left. The sender may make up `credit` of lost time. */
void schedule_charge(uint32_t index, uint32_t bytes, nanos now, nanos credit);
