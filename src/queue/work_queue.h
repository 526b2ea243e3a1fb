/* A ring of WQEs. Positions count up for ever, and wrap. */
#pragma once

#include "base/lock.h"
#include "queue/wqe.h"

/* Under the lane's lock, or the shared queue's own. */
struct work_queue {
	char *entries;
	uint32_t stride;
	uint32_t depth; /* a power of two, or 0 */
	uint32_t max_sge;
	uint32_t head; /* the next to be posted */
	uint32_t tail; /* the next to complete */
	/*
	 * As on a card, an entry is free again only once the program has polled its completion, or
	 * a later one. Written by cq_pop(), without the lane's lock.
	 */
	uint32_t retired;
	uint32_t
		last_cqe; /* where its newest completion is in its CQ; under that one's push lock */
};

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
	return position - load_relaxed(&queue->retired) < queue->depth ? wq_at(queue, position)
								       : NULL;
}

static inline void wq_reset(struct work_queue *queue)
{
	queue->head = 0;
	queue->tail = 0;
	store_relaxed(&queue->retired, 0);
}

/* A receive queue that QPs of any lane share. Its lock is taken inside a lane's. */
struct srq {
	struct lock lock;
	struct work_queue queue;
	uint32_t limit; /* 0 unless armed */
	const void *pd;
	void (*limit_reached)(struct srq *srq);
};

/*
 * Moves the oldest entry into `wqe`, and frees its place. Returns 0, ENOENT if there is none, or
 * EMSGSIZE if it has no room for `length` bytes, and so stays.
 */
int srq_take(struct srq *srq, struct recv_wqe *wqe, uint32_t length);
