/*
 * Waking another process's progress thread, by a datagram to its abstract socket. Unlike an
 * eventfd, that takes no descriptor for each peer.
 */
#pragma once

#include "abi/shared_state.h"

struct waker {
	int fd;		      /* sends; a process's own also receives */
	uint32_t key;	      /* a secret of this user's, without which a datagram is dropped */
	uint64_t name;	      /* of the socket, if it receives */
	uint32_t request_key; /* another secret, by which an importer asks for an answer */
};

/* Gives the socket a name of its own. Returns 0 or an errno. */
int waker_open(struct waker *waker);
void waker_set_key(struct waker *waker, uint32_t key);

/* Never waits: if the socket is full, its thread is due to wake anyway. */
void waker_wake(const struct waker *waker, uint64_t name);

/* The same with that socket's `request_key`. Returns false if there is no such socket. */
bool waker_request(const struct waker *waker, uint64_t name, uint32_t key);

/* Takes one datagram that has come. Returns whether it is such a request. */
bool waker_take(const struct waker *waker);

/* Wakes the lane's progress thread, if it asked for that. Pairs with arm() in device/rounds.c. */
static inline void shared_lane_wake(struct shared_lane *lane, const struct waker *waker)
{
	uint32_t armed = ATTENTION_ARMED;

	if (load_relaxed(&lane->attention) == armed &&
	    __atomic_compare_exchange_n(&lane->attention, &armed, ATTENTION_ARMING, false,
					__ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		waker_wake(waker, lane->wake_name);
}
