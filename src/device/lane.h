/*
 * A lane: an engine with its links, under one lock. It is a card of its own to its peers, with its
 * own QP numbers, rings and sockets, so threads on different lanes share nothing.
 */
#pragma once

#include "client/events.h"
#include "control/protocol.h"
#include "engine/engine.h"
#include "link/multicast.h"
#include "link/udp.h"

#define MAX_LANE_SOCKETS (MAX_NETDEVS + MAX_GROUP_QPS)

struct lane_socket {
	int fd;
	struct in6_addr group; /* zeros for the RoCE port itself */
};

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
	bool sockets_watched;
	bool streaming; /* the last look at the sockets found packets */
	uint32_t activity;
	uint32_t untimed_runs;
	uint32_t network_qps;

	/* Hints from polling threads to the progress thread, written without the lock. */
	uint32_t polls;
	uint32_t idle_polls; /* in a row */
	uint32_t grace; /* empty polls to go until a program that armed a CQ counts as polling */

	struct board_slot *record;
	int wake_fd, epoll_fd;
	uint32_t socket_count;
	struct lane_socket sockets[MAX_LANE_SOCKETS];

	/* Under the card's mutex. */
	uint32_t index, qp_count, next_qp_index;

	const void *user OWN_LINE; /* the thread that last used the lane */
	struct lane_watch watch OWN_LINE;

	struct counters unreported OWN_LINE; /* what a dead lane counts */
	struct local_link local;
	struct udp_link udp;
	struct multicast_link multicast;
	struct engine engine;
};

/* Its address tells threads apart. */
extern THREAD_LOCAL char this_thread;

/* `lane` is zeroed, but for its index and descriptors. Takes over `sockets`. */
void lane_init(struct lane *lane, struct board *board, uint32_t slot,
	       const struct fd_list *sockets);

/* Cuts the lane off from all that it shares. The caller holds the lock. */
void lane_abandon(struct lane *lane, bool inherited);

static inline void lane_lock(struct lane *lane)
{
	lock_take(&lane->lock);
}

static inline void lane_unlock(struct lane *lane)
{
	lock_release(&lane->lock);
	events_announce();
}

static inline void lane_claim(struct lane *lane)
{
	if (unlikely(load_relaxed(&lane->user) != &this_thread))
		store_relaxed(&lane->user, &this_thread);
}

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
	return qp->link == &lane->udp.link;
}

/* The number of such QPs has changed. */
void lane_count_network(struct lane *lane, int change);

/* Takes over `fd`. Returns 0 or an errno. */
int lane_add_socket(struct lane *lane, int fd, const struct in6_addr *group);
void lane_remove_sockets(struct lane *lane, const struct in6_addr *group);

/* These take the lock themselves. */

/* One step for a polling thread. Never waits. Returns whether there was anything to do. */
bool lane_poll(struct lane *lane);
/* The program is about to wait for an event, so the progress thread must take over. */
void lane_hand_over(struct lane *lane);
