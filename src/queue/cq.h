/* A ring of completions, which engines fill and pollers empty. Its locks are leaves. */
#pragma once

#include "queue/work_queue.h"

struct cqe {
	struct ibv_wc wc;
	uint32_t *retired; /* polling this entry sets *retired to `position`; may be NULL */
	uint32_t position;
	uint16_t vlan_tag;
	nanos timestamp;
};

enum cq_arm {
	CQ_UNARMED,
	CQ_ARMED_SOLICITED,
	CQ_ARMED,
};

enum cq_event {
	CQ_EVENT_COMPLETION,
	CQ_EVENT_OVERRUN,
};

struct cq {
	/* Changed under both locks. */
	struct cqe *entries;
	uint32_t capacity; /* one less than a power of two, so also the ring's mask */

	struct lock push_lock;
	uint32_t head; /* released by cq_push(), acquired by cq_count() */
	uint8_t arm;   /* enum cq_arm */
	bool overrun;

	struct lock pop_lock; /* taken before `push_lock` */
	uint32_t tail;	      /* released by cq_pop(), acquired by cq_push() */

	bool timestamps;
	bool ignore_overrun;
	void (*notify)(struct cq *cq, enum cq_event event);
};

static inline uint32_t cq_count(const struct cq *cq)
{
	uint32_t tail = load_acquire(&cq->tail);

	return load_acquire(&cq->head) - tail;
}

/* Returns false if the queue has overrun. An error counts as solicited. */
bool cq_push(struct cq *cq, const struct cqe *cqe, bool solicited);

/* The oldest entry, or NULL. The caller holds `pop_lock`, as for cq_pop(). */
static inline const struct cqe *cq_peek(const struct cq *cq)
{
	return cq_count(cq) ? &cq->entries[cq->tail & cq->capacity] : NULL;
}

static inline void cq_pop(struct cq *cq, const struct cqe *cqe)
{
	if (cqe->retired)
		store_relaxed(cqe->retired, cqe->position);
	store_release(&cq->tail, cq->tail + 1);
}

/* Returns whether completions are already waiting: they cause no event. */
bool cq_arm(struct cq *cq, enum cq_arm arm);

/* Removes one QP's entries, and keeps the others in order. */
void cq_purge(struct cq *cq, uint32_t qpn);

/* Moves to new memory. Returns the old, or NULL if the entries do not fit. */
struct cqe *cq_move(struct cq *cq, struct cqe *entries, uint32_t capacity);
