/*
 * A lane: an engine with its links, under one lock. It is a card of its own to its peers, with its
 * own QP numbers, rings and sockets, so threads on different lanes share nothing.
 */
#pragma once

#include "abi/protocol.h"
#include "client/events.h"
#include "engine/engine.h"
#include "engine/steering.h"
#include "link/blackhole.h"
#include "link/filter/filter.h"
#include "link/multicast.h"
#include "link/packet/ethernet.h"
#include "link/udp/udp.h"

#define MAX_LANE_SOCKETS (MAX_NETDEVS + MAX_GROUP_QPS + 1)

enum socket_kind {
	SOCKET_UDP,
	SOCKET_ROCE_FRAMES,
	SOCKET_RAW_FRAMES,
};

struct lane_socket {
	int fd;
	enum socket_kind kind;
	struct in6_addr group; /* zeros for the RoCE port itself */
};

/* What all lanes of a process have in common. It changes only under the card's mutex. */
struct lane_commons {
	struct shared_state *shared;
	int memory_fd; /* the shared state's file */
	struct waker waker;
	int epoll_fd; /* the progress thread's */
	struct udp_senders senders;
};

/* A set of lanes, as a mask of their indexes. */
typedef uint32_t lane_set;

#define ALL_LANES UINT32_MAX

/* A process's lanes. Read without a lock; changed under the card's mutex, and published with
 * release. */
struct lane_table {
	struct lane *lanes[MAX_LANES];
	lane_set live;
};

#define for_each_lane(lane, table, set)                                                       \
	for (lane_set left_ = (set)&load_acquire(&(table)->live); left_; left_ &= left_ - 1)  \
		for (struct lane *lane = load_acquire(&(table)->lanes[__builtin_ctz(left_)]); \
		     lane; lane = NULL)

/* What the progress thread knows of a lane. Its own. */
struct lane_watch {
	uint32_t window_polls;
	nanos window_start, quiet_since;
	bool attended;
	bool due; /* for one run, even if attended */
	/* Above 0 while the program polls only in bursts, and spins on memory between them. */
	uint8_t stranded;
	uint32_t served_polls, seen_activity;
};

struct lane {
	struct lock lock;
	bool dead;    /* lost with the agent, or inherited through fork */
	bool dormant; /* the progress thread will not come by unless woken */
	bool down;
	bool sockets_watched;
	bool streaming; /* the last look at the sockets found packets */
	uint32_t activity;
	uint32_t untimed_runs;
	uint32_t network_qps;

	/* Hints from polling threads to the progress thread, written without the lock. */
	uint32_t polls;
	uint32_t idle_polls; /* in a row */
	uint32_t grace; /* empty polls to go until a program that armed a CQ counts as polling */

	struct shared_lane *record;
	const struct lane_commons *commons;
	uint32_t socket_count;
	struct lane_socket sockets[MAX_LANE_SOCKETS];

	/* Under the card's mutex. */
	struct list node;
	uint32_t index, device, qp_count, next_qp_index;
	bool has_raw_qps;

	const void *user OWN_LINE; /* the thread that last used the lane */
	struct lane_watch watch OWN_LINE;

	struct counters unreported OWN_LINE; /* what a dead lane counts */
	struct local_link local;
	struct udp_link udp;
	struct multicast_link multicast;
	struct ethernet_link ethernet;
	struct blackhole blackhole;
	struct link uncut[LINK_KINDS]; /* while the port is down */
	struct link_sink uncut_sink, unfiltered_sink;
	struct filter_stage stage_of[LINK_KINDS];
	struct filter filter; /* in use if it has a pool */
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
	lock_release(&lane->lock, RANK_LANE);
	events_announce();
}

static inline void lane_claim(struct lane *lane)
{
	if (unlikely(load_relaxed(&lane->user) != &this_thread))
		store_relaxed(&lane->user, &this_thread);
}

/* A dead lane that is never freed. */
struct lane *lane_of_no_card(void);

/* These need the lock. */

/* Receives, runs timers and transmits. Returns how much there was to do. See local_poll(). */
unsigned int lane_run(struct lane *lane, bool thorough);
/* The same, and reads the sockets even if no QP uses them. */
unsigned int lane_run_sockets(struct lane *lane);
/* Runs until what had arrived before the call is taken. */
void lane_drain(struct lane *lane);
/* Ends any change that a program's thread made to the engine: sends what it has made ready. */
void lane_kick(struct lane *lane);
void lane_doorbell(struct lane *lane, struct qp *qp);

/* Asks peers and the kernel to wake the progress thread, or to leave it alone. */
void lane_set_attention(struct lane *lane, enum attention attention);

/* Whether packets for this QP can come through the sockets. */
static inline bool lane_uses_network(const struct lane *lane, const struct qp *qp)
{
	if (qp->service == SERVICE_UD)
		return lane->socket_count && qp->state != IBV_QPS_RESET;
	return qp->link && (qp->link->window || qp->service == SERVICE_RAW);
}

/* The number of such QPs has changed. */
void lane_count_network(struct lane *lane, int change);

/* An epoll_ctl() for the progress thread. Returns 0 or an errno. */
int lane_watch_socket(const struct lane *lane, int operation, int fd);
void lane_close_socket(struct lane *lane, uint32_t place);

/* These take the lock themselves. */

/* One step for a polling thread. Never waits. Returns whether there was anything to do. */
bool lane_poll(struct lane *lane);
/* The program is about to wait for an event, so the progress thread must take over. */
void lane_hand_over(struct lane *lane);
