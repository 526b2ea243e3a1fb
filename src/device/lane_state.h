/* What a lane consists of. Only this folder sees it. */
#pragma once

#include "client/events.h"
#include "device/lane_set.h"
#include "device/policy.h"
#include "engine/engine.h"
#include "engine/xrc_state.h"
#include "link/blackhole.h"
#include "link/filter/filter.h"
#include "link/multicast.h"
#include "link/packet/ethernet.h"
#include "link/subnet/subnet.h"

#define MAX_LANE_SOCKETS (MAX_NETDEVS + MAX_GROUP_QPS + 1)

enum socket_kind {
	SOCKET_UDP,	    /* RoCE v2, for the udp link */
	SOCKET_ROCE_FRAMES, /* whole RoCE frames, for the ethernet link */
	SOCKET_RAW_FRAMES,  /* any frames, for raw packet QPs */
};

/* A socket that the lane receives from. */
struct lane_socket {
	int fd;
	enum socket_kind kind;
	struct in6_addr group; /* zeros for the RoCE port itself */
};

/* What all lanes of a process have in common. It changes only under the card's mutex. */
struct lane_commons {
	struct shared_state *shared;
	int memory_fd;	    /* the shared state's file */
	struct waker waker; /* wakes peers' progress threads, and our own */
	int epoll_fd;	    /* the progress thread's */
	struct udp_senders senders;
	struct bus *bus;	       /* while there is a region in GPU memory: see device/gpu.h */
	void (*answer_requests)(void); /* see regions_join() */
};

/* A process's lanes. Read without a lock; changed under the card's mutex, and published with
 * release. */
struct lane_table {
	struct lane *lanes[MAX_LANES];
	lane_set live; /* the places in `lanes` that count */
};

#define for_each_lane(lane, table, set)                                                       \
	for (lane_set left_ = (set)&load_acquire(&(table)->live); left_; left_ &= left_ - 1)  \
		for (struct lane *lane = load_acquire(&(table)->lanes[__builtin_ctz(left_)]); \
		     lane; lane = NULL)

/* What a lane with an XRC domain has besides. */
struct lane_xrc {
	struct shared_state *shared;
	struct list handles; /* of struct xrc_handle */
	/* How many of this process's handles each has. Under the card's mutex. */
	uint32_t domain_handles[MAX_XRC_DOMAINS], target_handles[MAX_XRC_TARGETS];
	struct xrc_engine engine;
};

/* See device/alarms.h. */
struct lane_alarms {
	uint32_t rings;	 /* counts those that the program has heard; atomic */
	uint32_t last;	 /* the number that was given out last */
	uint32_t *awake; /* see struct shared_alarms; atomic */
	uint64_t taken;	 /* a bit for each number; atomic */
	struct alarm of[LANE_ALARMS];
	struct shared_alarms nowhere; /* stands for the shared state once the lane is dead */
};

/* `lock` covers all of it, unless a comment says otherwise. */
struct lane {
	struct lock lock;
	bool dead;	       /* lost with the agent or the device, or inherited through fork */
	bool dormant;	       /* the progress thread will not come by unless woken */
	bool filtering;	       /* the filter is in force, and the engine has its stages for links */
	bool hostile;	       /* its engine takes the liberties of --hostile */
	bool sockets_armed;    /* a packet on a socket wakes that thread */
	bool streaming;	       /* the last look at the sockets found packets */
	uint32_t activity;     /* grows with all work, so that the thread can tell a quiet lane */
	uint32_t untimed_runs; /* counts the runs, of which only some read the clock */
	uint32_t mail_read;    /* what its mailbox in a lab shows while no datagram is unread */
	nanos next_look;       /* when a poll reads the sockets, whatever the mailbox shows */
	uint32_t network_qps;  /* see lane_uses_network() */

	/* Hints from polling threads to the progress thread, written without the lock. */
	uint32_t polls;
	uint32_t yields;       /* counts two for each, and is odd during one */
	uint32_t idle_polls;   /* in a row */
	uint32_t arming_polls; /* empty polls to go until a program that armed a CQ counts as
				  polling */

	struct wakeups wakeups;	    /* for the events that its engine has raised */
	struct shared_lane *record; /* what peers know of it */
	const struct lane_commons *commons;
	uint32_t socket_count;
	struct lane_socket sockets[MAX_LANE_SOCKETS];

	/* Under the card's mutex. */
	struct list node; /* among all lanes, dead ones too */
	uint32_t index;	  /* in the process's lane_table */
	uint32_t device;
	uint32_t occupants;	/* its QPs, and what else has joined it: see card_join() */
	uint32_t next_qp_index; /* where the search for a free QP number goes on */
	bool has_raw_qps;
	pid_t failed_in; /* the process that has lost it; a forked child has only a copy */

	const void *user OWN_LINE;	    /* the thread that last used the lane; needs no lock */
	struct lane_policy policy OWN_LINE; /* the progress thread's own */

	struct counters unreported OWN_LINE; /* what a dead lane counts */
	struct lane_xrc *xrc;		     /* NULL until it has an XRC domain */
	struct lane_alarms alarms;
	struct link_sink sink; /* what all the links call */
	struct local_link local;
	struct udp_link udp;
	struct subnet_link subnet;
	struct multicast_link multicast;
	struct ethernet_link ethernet;
	struct blackhole blackhole;
	struct filter_stage stages[LINK_KINDS]; /* the filter, in front of each link */
	struct filter filter;
	struct engine engine;
};

/* Its address tells threads apart. */
extern THREAD_LOCAL char this_thread;

static inline void lane_lock(struct lane *lane)
{
	lock_take(&lane->lock, RANK_LANE);
}

static inline void lane_unlock(struct lane *lane)
{
	if (unlikely(lane->wakeups.count))
		unlock_and_wake(&lane->lock, RANK_LANE, &lane->wakeups);
	else
		lock_release(&lane->lock, RANK_LANE);
}

/* See struct shared_alarms. It needs no lock. */
static inline void lane_set_awake(struct lane *lane, bool awake)
{
	uint32_t *word = load_relaxed(&lane->alarms.awake);

	if (load_relaxed(word) != awake)
		store_fenced(word, awake);
}

/* Notes that this thread uses the lane. */
static inline void lane_claim(struct lane *lane)
{
	if (unlikely(load_relaxed(&lane->user) != &this_thread))
		store_relaxed(&lane->user, &this_thread);
}

/* Whether packets for this QP can come through the sockets. */
static inline bool lane_uses_network(const struct lane *lane, const struct qp *qp)
{
	if (qp->kind == QP_UD)
		return lane->socket_count && qp->state != IBV_QPS_RESET;
	if (kind_is_dc(qp->kind))
		return qp->state != IBV_QPS_RESET;
	return qp->link && qp->link->caps->like_network;
}

/* The lane at the other end differs from request to request, so XRC always has ACKs. */
static inline struct route route_for(enum qp_kind kind, struct route route)
{
	if (qp_kinds[kind].service == SERVICE_XRC && route.link == LINK_LOCAL)
		route.link = LINK_EXACT;
	return route;
}
