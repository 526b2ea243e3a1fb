/*
 * The shared state: memory that the agent shares with every process, with one record for each lane.
 * The same file goes on with a place for each pair of lane ids, so two lanes find their rings
 * without the agent.
 */
#pragma once

#include "abi/alarm_layout.h"
#include "abi/owed_ack.h"
#include "abi/ring_layout.h"
#include "abi/xrc_target.h"
#include "base/counters.h"
#include "base/limits.h"
#include "base/sys.h"
#include "fault/rules.h"
#include "wire/gid.h"

/* Who takes a lane's packets, and so what a sender must do after it has published one. */
enum attention {
	/* The program polls. Nothing, but kick the lane if the packet lies there too long. */
	ATTENTION_POLLED,
	/* The progress thread is spinning. Nothing, but ring an alarm if there is one. */
	ATTENTION_SERVED,
	/* The progress thread is awake, and will soon arm. Fence, and look again. */
	ATTENTION_ARMING,
	/* The progress thread sleeps. Ring an alarm, or else wake it. */
	ATTENTION_ARMED,
};

/* A bit for each lane id. Any process may change it, atomically. */
struct lane_id_set {
	uint64_t words[MAX_LANE_IDS / 64];
};

/* What a lane's peers and the agent know of it. */
struct shared_lane {
	uint32_t generation; /* odd while a lane has the lane id; written by the agent */
	uint32_t attention;  /* enum attention */
	uint32_t cpu;	     /* where the lane's program last waited, plus 1 */

	uint16_t lid; /* 0 on Ethernet; written by the agent, as is the device */
	uint8_t device;
	uint64_t wake_name; /* see link/shm/wake.h */
	uint32_t rule_set;  /* its place in rule_sets, plus 1; or 0. Written by the agent. */
	/* Written by the lane before it has a QP. */
	bool filtered;	  /* connections to it take LINK_EXACT */
	uint64_t capture; /* the id of the file that it records to, or 0 */
	struct remote_memory memory;

	/* Set by peers whose rings the lane is not polling, and cleared by the lane. */
	uint32_t called OWN_LINE;
	/* A peer has woken the progress thread for a packet that lay too long. */
	uint32_t kicked;
	/* The agent has woken it for a call. Each further datagram would use up the agent's socket.
	 */
	uint32_t woken_by_agent;
	/* An XRC receive QP of one of its domains has changed its state, or has had an event. */
	uint32_t xrc_news;
	struct lane_id_set callers; /* the peers that set `called` */

	/*
	 * The lane ids whose pair with this one is in use. Either lane sets both bits. The one that
	 * outlives the other empties the pair and clears its own. Until then, the other lane id is
	 * given out again only if no other is left.
	 */
	struct lane_id_set paired;
	/*
	 * The lane ids to which that has happened, as it does while this lane is stopped. Set by
	 * the agent. Their new lanes stay away from the pair until this one has emptied it, and
	 * called them.
	 */
	struct lane_id_set outdated;
	struct counters counters OWN_LINE; /* written by the lane, and summed by the agent */
};

/* A multicast group's members on this host. Written by the agent. */
struct shared_group {
	uint32_t sequence; /* odd while `gid` changes */
	struct in6_addr gid;
	struct lane_id_set members; /* the lanes that have a QP attached */
};

/* An XRC domain lasts while a lane has it open. Written by the agent. */
struct shared_domain {
	uint64_t file_system, inode; /* of its file; both 0 if it has none */
	uint32_t device;
	struct lane_id_set users;
};

/* Written by the agent, but for what struct xrc_target says. */
struct shared_xrc {
	uint32_t domains_used, targets_used; /* no entry from here on was ever given out */
	uint32_t last_target;
	struct shared_domain domains[MAX_XRC_DOMAINS]; /* by number; 0 is none */
	struct xrc_target targets[MAX_XRC_TARGETS];    /* by QP number */
	struct lane_id_set target_users[MAX_XRC_TARGETS];
};

#define MAX_RULE_SETS 16
#define ALL_PROCESSES 0

/* What one `urnic fault rules` has switched on. Written by the agent. */
struct rule_set {
	uint32_t serial;  /* new with each change; 0 during one, and for a free place */
	uint32_t process; /* the agent's number for the one that it is for, or ALL_PROCESSES */
	struct fault_rules rules;
};

struct shared_state {
	struct shared_lane lanes[MAX_LANE_IDS]; /* indexed by the lane id */
	uint32_t down; /* a bit for each device whose port `urnic fault` has taken down */
	uint32_t plugs[MAX_DEVICES]; /* as in struct message_port */
	uint32_t wake_key;	     /* see link/shm/wake.h */
	uint64_t relay_key;	     /* see link/udp/relay.h */
	uint32_t group_count;	     /* no entry past this was ever used */
	struct shared_group groups[MAX_GROUPS];
	struct shared_xrc xrc;
	struct shared_alarms alarms[MAX_LANE_IDS] OWN_LINE;	/* indexed by the lane id */
	struct owed_ack owed_acks[MAX_LANE_IDS][MAX_OWED_ACKS]; /* likewise */
	uint32_t last_rule_serial;
	struct rule_set rule_sets[MAX_RULE_SETS];
};

static inline bool shared_lane_in_use(const struct shared_lane *lane)
{
	return load_acquire(&lane->generation) % 2;
}

static inline bool lane_id_set_has(const struct lane_id_set *set, uint32_t lane_id)
{
	return __atomic_load_n(&set->words[lane_id / 64], __ATOMIC_SEQ_CST) >> lane_id % 64 & 1;
}

static inline void lane_id_set_add(struct lane_id_set *set, uint32_t lane_id)
{
	atomic_or(&set->words[lane_id / 64], 1ULL << lane_id % 64);
}

static inline void lane_id_set_remove(struct lane_id_set *set, uint32_t lane_id)
{
	atomic_and(&set->words[lane_id / 64], ~(1ULL << lane_id % 64));
}

/* Whole pages, of any size that Linux has. */
#define SHARED_UNIT 65536
#define PAIR_STRIDE align_up(sizeof(struct pair), SHARED_UNIT)

/* Where two lane ids' struct pair lies in the file. It grows with the higher lane id. */
static inline uint64_t pair_offset(uint32_t one, uint32_t other)
{
	uint64_t high = MAX(one, other);

	return align_up(sizeof(struct shared_state), SHARED_UNIT) +
	       (high * (high + 1) / 2 + MIN(one, other)) * PAIR_STRIDE;
}

/* Asks a lane to look at the rings that it shares with `caller`. */
static inline void shared_lane_call(struct shared_lane *lane, uint32_t caller)
{
	lane_id_set_add(&lane->callers, caller);
	store_fenced(&lane->called, 1);
}
