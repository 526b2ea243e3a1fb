/* A ring of WQEs. Positions count up for ever, and wrap. */
#pragma once

#include "base/lock.h"
#include "queue/wqe.h"

/* Whose completions name the queue. */
enum queue_role {
	QUEUE_SENDS,	/* it is a QP's `sq` */
	QUEUE_RECEIVES, /* a QP's `rq` */
	QUEUE_OF_SRQ,	/* an SRQ's `completions` */
};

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
	uint32_t number; /* by which its completions name it; 0 if it has none */
	uint8_t role;	 /* enum queue_role */
	bool is_fed;	 /* from a ring that the program writes by itself: see `feed` below */
	uint16_t spare;	 /* entries that are never all in use, so that any capacity fits the ring */
};

/* More than a process's QPs, work queues and SRQs can have together. */
#define MAX_QUEUES (1 << 19)

struct qp_facts;

/* The process's queues, by their numbers. Atomic. */
extern struct queue_table {
	uint32_t last_taken; /* a hint: no number up to this is free */
	/* Fills a QP's empty receive queue that `is_fed`. It needs the lane's lock. */
	void (*feed)(struct work_queue *rq);
	/* Adds what lies in the ring of a send queue that `is_fed`, under the same lock. */
	void (*describe_ring)(struct work_queue *sq, struct qp_facts *facts);
	struct work_queue *queues[MAX_QUEUES];
} queue_table;

void wq_take_number(struct work_queue *queue, enum queue_role role);
/* No CQ has a completion of it any more. Does nothing if it has no number. */
void wq_give_up_number(struct work_queue *queue);

static inline struct work_queue *wq_by_number(uint32_t number)
{
	return load_relaxed(&queue_table.queues[number]);
}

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

/* A DC initiator's entries end with this, so that those of other QPs need no room for it. */
static inline struct dc_peer *wq_dc_peer(const struct work_queue *sq, const struct send_wqe *wqe)
{
	return (struct dc_peer *)((uintptr_t)wqe + sq->stride) - 1;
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
