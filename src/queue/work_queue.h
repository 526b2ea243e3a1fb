/* A ring of WQEs. Positions count up for ever, and wrap. */
#pragma once

#include "base/lock.h"
#include "queue/wqe.h"

/* Under the lane's lock, or the shared queue's own. */
struct work_queue {
	char *entries;
	uint32_t stride;  /* bytes from one entry to the next */
	uint32_t depth;	  /* a power of two, or 0 */
	uint32_t max_sge; /* the most scatter entries in one WQE */
	uint32_t head;	  /* the next to be posted */
	uint32_t tail;	  /* the next to complete */
	/*
	 * As on a card, an entry is free again only once the program has polled its completion, or
	 * a later one. Written by cq_pop(), without the lane's lock.
	 */
	uint32_t retired;
	/* Where its newest completion is in its CQ. Under that CQ's push lock. */
	uint32_t last_cqe;
	bool receives;	/* it is a QP's receive queue */
	uint16_t spare; /* entries that are never all in use, so that any capacity fits the ring */
};

/* How many requests it holds. */
static inline uint32_t wq_capacity(const struct work_queue *queue)
{
	return queue->depth - queue->spare;
}

/* For a capacity of at most 65,536. */
static inline void wq_set_capacity(struct work_queue *queue, uint32_t capacity)
{
	queue->depth = capacity ? round_up_pow2(capacity) : 0;
	queue->spare = (uint16_t)(queue->depth - capacity);
}

/* The entry at a position. */
static inline void *wq_at(const struct work_queue *queue, uint32_t position)
{
	return queue->entries + (size_t)(position & (queue->depth - 1)) * queue->stride;
}

static inline bool wq_empty(const struct work_queue *queue)
{
	return queue->head == queue->tail;
}

/* The entry at `position`, which is the head or just past it; NULL if the queue is full. */
static inline void *wq_reserve(const struct work_queue *queue, uint32_t position)
{
	return position - load_relaxed(&queue->retired) < wq_capacity(queue)
		       ? wq_at(queue, position)
		       : NULL;
}

/* Forgets every entry, as when its QP is reset. */
static inline void wq_reset(struct work_queue *queue)
{
	queue->head = 0;
	queue->tail = 0;
	store_relaxed(&queue->retired, 0);
}

/* Where the caller collects the threads that events are to wake. Here it is only handed on. */
struct wakeups;

/* A receive queue that QPs of any lane share. Its lock is taken inside a lane's. */
struct srq {
	struct lock lock;
	struct work_queue queue;
	uint32_t limit; /* with fewer entries than this, it raises its event; 0 unless armed */
	const void *pd; /* the domain that its receives' keys must be in */
	void (*limit_reached)(struct srq *srq,
			      struct wakeups *wakeups); /* called without the lock */
	struct tag_list *tags;				/* NULL unless it matches tags */
	/* An XRC SRQ has the number of a domain, and a queue that its completions are of. */
	uint32_t domain;
	struct work_queue *completions;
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
