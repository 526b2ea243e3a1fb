/* Shared receive queues. */
#pragma once

#include "queue/completion.h"

/* A receive queue that QPs of any lane share. Its lock is taken inside a lane's. */
struct srq {
	struct lock lock;
	struct work_queue queue;
	uint32_t limit; /* with fewer entries than this, it raises its event; 0 unless armed */
	const void *pd; /* the domain that its receives' keys must be in */
	/* Tells the program of an asynchronous event. */
	void (*raise)(struct srq *srq, enum ibv_event_type event, struct wakeups *wakeups);
	/* Fills `queue` from a ring that the program writes by itself. Under `lock`; may be NULL.
	 */
	void (*fetch)(struct srq *srq);
	struct tag_list *tags; /* NULL unless it matches tags */

	/* The rest is for one that has a CQ of its own: it matches tags, or is for XRC. */
	struct completion_sink *cq;
	/* Has no entries. It counts the completions that belong to no QP of this process. */
	struct work_queue completions;
	bool failed;		 /* one of those has overrun the CQ */
	uint32_t domain, number; /* of an XRC SRQ */
	uint8_t recv_flags;	 /* likewise: see struct qp */
};

/*
 * Moves the oldest entry into `wqe`, and frees its place. Returns 0, ENOENT if there is none, or
 * EMSGSIZE if it is shorter than `length` bytes, and so stays. `position` gets the new tail.
 */
int srq_take(struct srq *srq, struct recv_wqe *wqe, uint32_t length, uint32_t *position,
	     struct wakeups *wakeups);
/* The same, for a caller that holds the lock. It is released. */
int srq_take_and_unlock(struct srq *srq, struct recv_wqe *wqe, uint32_t length, uint32_t *position,
			struct wakeups *wakeups);
