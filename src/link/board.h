/* The board: memory that the agent shares with every process, with one record for each lane. */
#pragma once

#include "base/counters.h"
#include "base/gid.h"
#include "base/limits.h"
#include "base/sys.h"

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
	/* Written by the lane before it has a QP. */
	bool tapped;	  /* connections to it take LINK_EXACT */
	uint64_t capture; /* the id of the file that it records to, or 0 */

	/* Set by peers whose rings the lane is not watching, and cleared by the lane. */
	uint32_t called OWN_LINE;
	uint32_t kicked;
	struct slot_set callers;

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
	uint32_t down;	      /* a bit for each device whose port `urnic fault` has taken down */
	uint64_t relay_key;   /* see link/udp_relay.h */
	uint32_t group_count; /* no entry past this was ever used */
	struct board_group groups[MAX_GROUPS];
};

static inline bool slot_in_use(const struct board_slot *slot)
{
	return load_acquire(&slot->generation) % 2;
}

/* Asks a lane to look at the rings that it shares with `caller`. */
static inline void slot_call(struct board_slot *slot, uint32_t caller)
{
	atomic_or(&slot->callers.words[caller / 64], 1ULL << caller % 64);
	store_fenced(&slot->called, 1);
}

/* Wakes the lane's progress thread, if it asked for that. Pairs with arm() in device/progress.c. */
static inline void slot_wake(struct board_slot *slot, int wake_fd)
{
	uint32_t armed = ATTENTION_ARMED;

	if (load_relaxed(&slot->attention) == armed &&
	    __atomic_compare_exchange_n(&slot->attention, &armed, ATTENTION_DROWSY, false,
					__ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		sys_signal(wake_fd);
}
