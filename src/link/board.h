/*
 * The board: memory that the agent shares with every process, with one record for each lane. The
 * same file goes on with a place for each pair of slots, so two lanes find their rings without the
 * agent.
 */
#pragma once

#include "base/counters.h"
#include "base/gid.h"
#include "base/limits.h"
#include "base/sys.h"
#include "link/ring.h"
#include "link/wake.h"

/* Who takes a lane's packets, and so what a sender must do after it has published one. */
enum attention {
	/* The program polls. Nothing, but kick the lane if the packet lies there too long. */
	ATTENTION_POLLED,
	/* The progress thread is spinning. Nothing. */
	ATTENTION_SERVED,
	/* The progress thread is awake, and will soon arm. Fence, and look again. */
	ATTENTION_DROWSY,
	/* The progress thread sleeps. Wake it. */
	ATTENTION_ARMED,
};

struct slot_set {
	uint64_t words[MAX_SLOTS / 64];
};

struct board_slot {
	uint32_t generation; /* odd while a lane has the slot; written by the agent */
	uint32_t attention;  /* enum attention */
	uint32_t cpu;	     /* where the lane's program last waited, plus 1 */

	uint16_t lid; /* 0 on Ethernet; written by the agent, as is the device */
	uint8_t device;
	uint64_t wake_name; /* see link/wake.h */
	/* Written by the lane before it has a QP. */
	bool tapped;	  /* connections to it take LINK_EXACT */
	uint64_t capture; /* the id of the file that it records to, or 0 */

	/* Set by peers whose rings the lane is not watching, and cleared by the lane. */
	uint32_t called OWN_LINE;
	uint32_t kicked;
	struct slot_set callers;

	/* The slots whose pair with this one is in use. Either lane sets both bits. The one that
	 * outlives the other empties the pair and clears its own, and only then is the other slot
	 * given out again. */
	struct slot_set paired;
	struct counters counters OWN_LINE;
};

/* A multicast group's members on this host. Written by the agent. */
struct board_group {
	uint32_t sequence; /* odd while `gid` changes */
	struct in6_addr gid;
	struct slot_set members;
};

struct board {
	struct board_slot slots[MAX_SLOTS];
	uint32_t down; /* a bit for each device whose port `urnic fault` has taken down */
	uint32_t wake_key;
	uint64_t relay_key;   /* see link/udp_relay.h */
	uint32_t group_count; /* no entry past this was ever used */
	struct board_group groups[MAX_GROUPS];
};

static inline bool slot_in_use(const struct board_slot *slot)
{
	return load_acquire(&slot->generation) % 2;
}

static inline bool slot_set_has(const struct slot_set *set, uint32_t slot)
{
	return __atomic_load_n(&set->words[slot / 64], __ATOMIC_SEQ_CST) >> slot % 64 & 1;
}

static inline void slot_set_add(struct slot_set *set, uint32_t slot)
{
	atomic_or(&set->words[slot / 64], 1ULL << slot % 64);
}

static inline void slot_set_remove(struct slot_set *set, uint32_t slot)
{
	atomic_and(&set->words[slot / 64], ~(1ULL << slot % 64));
}

/* Whole pages, of any size that Linux has. */
#define BOARD_UNIT 65536
#define PAIR_STRIDE align_up(sizeof(struct pair), BOARD_UNIT)

/* Where two slots' struct pair lies in the file. It grows with the higher slot. */
static inline uint64_t pair_offset(uint32_t one, uint32_t other)
{
	uint64_t high = MAX(one, other);

	return align_up(sizeof(struct board), BOARD_UNIT) +
	       (high * (high + 1) / 2 + MIN(one, other)) * PAIR_STRIDE;
}

/* Asks a lane to look at the rings that it shares with `caller`. */
static inline void slot_call(struct board_slot *slot, uint32_t caller)
{
	slot_set_add(&slot->callers, caller);
	store_fenced(&slot->called, 1);
}

/* Wakes the lane's progress thread, if it asked for that. Pairs with arm() in device/progress.c. */
static inline void slot_wake(struct board_slot *slot, const struct waker *waker)
{
	uint32_t armed = ATTENTION_ARMED;

	if (load_relaxed(&slot->attention) == armed &&
	    __atomic_compare_exchange_n(&slot->attention, &armed, ATTENTION_DROWSY, false,
					__ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		waker_wake(waker, slot->wake_name);
}
