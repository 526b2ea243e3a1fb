/* A ring of completions, which engines fill and pollers empty. Its locks are leaves. */
#pragma once

#include "queue/work_queue.h"

struct cqe {
	struct ibv_wc wc; /* what the program gets; a frame has its flow tag in `imm_data` */
	struct work_queue *queue; /* that it completes an entry of; NULL once it is withdrawn */
	uint32_t position;	  /* polling it frees the queue's entries up to here */
	uint32_t previous;	  /* where the queue's completion before this one is, or was */
	uint32_t answers; /* of a receive: the QP's sends before this one were done when it came */
	/* A tagged message's fields share their place, since a larger entry is slower to clear. */
	union {
		uint32_t vlan_tag; /* of a received frame, or 0 */
		uint32_t tag_context;
	};
	union {
		nanos timestamp; /* set only in a CQ with a `clock` */
		uint64_t tag;
	};
};

/* Whether it is of a message with a tag that nothing matched. See queue/tag_list.h. */
static inline bool cqe_is_unexpected(const struct cqe *cqe)
{
	return !cqe->wc.status && cqe->wc.opcode == IBV_WC_TM_RECV &&
	       !(cqe->wc.wc_flags & (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID));
}

/* Which completion raises the next event: none, a solicited one, or any. */
enum cq_arm {
	CQ_UNARMED,
	CQ_ARMED_SOLICITED,
	CQ_ARMED,
};

enum cq_event {
	CQ_EVENT_COMPLETION,
	CQ_EVENT_OVERRUN,
};

/* What became of a completion. */
enum cq_outcome {
	CQ_OVERRUN,
	CQ_PUSHED,
	/* Moderation holds its event back. The caller sees to cq_end_delay() within `period`. */
	CQ_EVENT_DELAYED,
};

/* An event waits until there are `count` completions, or for `period` after the first. */
struct cq_moderation {
	uint16_t count;	  /* 0 for no moderation */
	uint16_t period;  /* in microseconds */
	uint16_t waiting; /* the completions whose event is held back */
};

struct cq {
	/* Changed under both locks. */
	struct cqe *entries; /* capacity + 1 of them */
	uint32_t capacity;   /* one less than a power of two, so also the ring's mask */

	struct lock push_lock; /* covers the three fields below */
	uint32_t head;	       /* released by cq_push(), acquired by cq_count() */
	uint8_t arm;	       /* enum cq_arm */
	bool overrun;	       /* a completion found it full; it takes no more */

	struct lock pop_lock; /* taken before `push_lock` */
	uint32_t tail;	      /* released by cq_pop(), acquired by cq_push() */

	uint32_t withdrawn;   /* entries of QPs that were reset, which still take up space */
	nanos (*clock)(void); /* stamps each completion; NULL unless the program asked for that */
	bool ignore_overrun;  /* a full CQ drops the completion, and goes on */
	struct cq_moderation moderation; /* under `push_lock` */
	/* Called with neither lock held. */
	void (*notify)(struct cq *cq, enum cq_event event, struct wakeups *wakeups);
};

/* How many entries wait, withdrawn ones included. It needs no lock. */
static inline uint32_t cq_count(const struct cq *cq)
{
	uint32_t tail = load_acquire(&cq->tail);

	return load_acquire(&cq->head) - tail;
}

/* An error counts as solicited. */
enum cq_outcome cq_push(struct cq *cq, const struct cqe *cqe, bool solicited,
			struct wakeups *wakeups);

/* Raises the event that moderation holds back, if there is one. */
void cq_end_delay(struct cq *cq, struct wakeups *wakeups);
void cq_moderate(struct cq *cq, uint16_t count, uint16_t period);

/* The slow path of cq_peek(). */
const struct cqe *cq_skip_withdrawn(struct cq *cq);

/* The oldest entry, or NULL. The caller holds `pop_lock`, as for cq_pop(). */
static inline const struct cqe *cq_peek(struct cq *cq)
{
	const struct cqe *oldest = &cq->entries[cq->tail & cq->capacity];

	if (!cq_count(cq))
		return NULL;
	return likely(oldest->queue) ? oldest : cq_skip_withdrawn(cq);
}

/* Removes the entry that cq_peek() gave, and frees the WQEs that it completes. */
static inline void cq_pop(struct cq *cq, const struct cqe *cqe)
{
	store_relaxed(&cqe->queue->retired, cqe->position);
	store_release(&cq->tail, cq->tail + 1);
}

/* Returns whether completions are already waiting: they cause no event. */
bool cq_arm(struct cq *cq, enum cq_arm arm);

/*
 * Takes back a work queue's entries, at a cost that does not grow with those of others. Returns how
 * many of them were of unexpected messages.
 */
uint32_t cq_withdraw(struct cq *cq, const struct work_queue *queue);

/* Moves to new memory. Returns the old, or NULL if there are more than `most` entries. */
struct cqe *cq_move(struct cq *cq, struct cqe *entries, uint32_t capacity, uint32_t most);
