/* A ring of completions, which engines fill and pollers empty. Its locks are leaves. */
#pragma once

#include "base/alarm.h"
#include "base/trace.h"
#include "queue/completion.h"

/* Which completion raises the next event: none, a solicited one, or any. */
enum cq_arm {
	CQ_UNARMED,
	CQ_ARMED_SOLICITED,
	CQ_ARMED,
};

enum cq_event {
	CQ_EVENT_COMPLETION,
	CQ_EVENT_OVERRUN,
	CQ_EVENT_CLAIMED, /* a sender has claimed the alarm, and its ring has yet to be read */
	CQ_EVENT_OVERDUE, /* that was a while ago, so the sender may have stopped before it rang */
};

/* An event waits until there are `count` completions, or for `period` after the first. */
struct cq_moderation {
	uint16_t count;
	uint16_t period;  /* in microseconds; if either is 0, no event waits */
	uint16_t waiting; /* the completions whose event is held back */
};

struct cq {
	struct completion_sink sink;
	/* Changed under both locks. */
	struct cqe *entries; /* capacity + 1 of them */
	uint32_t capacity;   /* one less than a power of two, so also the ring's mask */

	struct lock push_lock; /* covers the four fields below */
	uint32_t head;	       /* released by a push, acquired by cq_count() */
	uint32_t reported;     /* `head` at the last event */
	uint8_t arm;	       /* enum cq_arm */
	bool overrun;	       /* a completion found it full; it takes no more */

	struct lock pop_lock; /* taken before `push_lock` */
	uint32_t tail;	      /* released by cq_pop(), acquired by a push */

	uint32_t withdrawn;   /* entries of QPs that were reset, which still take up space */
	nanos (*clock)(void); /* stamps each completion; NULL unless the program asked for that */
	bool ignore_overrun;  /* a full CQ drops the completion, and goes on */
	struct cq_moderation moderation; /* under `push_lock` */
	struct alarm *alarm; /* shows `arm` to senders; set under `push_lock`, and may be NULL */
	/* Called with neither lock held. */
	void (*notify)(struct cq *cq, enum cq_event event, struct wakeups *wakeups);
};

/* Makes it an empty one, with `capacity` + 1 entries. */
void cq_init(struct cq *cq, struct cqe *entries, uint32_t capacity);

/* How many entries wait, withdrawn ones included. It needs no lock. */
static inline uint32_t cq_count(const struct cq *cq)
{
	uint32_t tail = load_acquire(&cq->tail);

	return load_acquire(&cq->head) - tail;
}

void cq_moderate(struct cq *cq, uint16_t count, uint16_t period);
struct cq_moderation cq_moderation_of(struct cq *cq);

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
	if (trace_is_on())
		trace_add_poll(cqe->wc.qp_num, cqe->position, cqe->wc.opcode & IBV_WC_RECV);
	store_relaxed(&wq_by_number(cqe->queue)->retired, cqe->position);
	store_release(&cq->tail, cq->tail + 1);
}

/* Returns whether completions are already waiting: they cause no event. */
bool cq_arm(struct cq *cq, enum cq_arm arm);

/*
 * Arms as a ConnectX does, where a waiting completion that came after the last event counts as a
 * new one. With such a completion it returns true, the CQ is not armed, and the caller raises the
 * event.
 */
bool cq_arm_or_catch_up(struct cq *cq, enum cq_arm arm);

/* From now on senders may raise its event. With NULL they no longer can. */
void cq_set_alarm(struct cq *cq, struct alarm *alarm);

/* For whoever has taken an event, and has run the lane since. Ends a claim that has brought
 * nothing. */
void cq_end_claim(struct cq *cq);

/* Moves to new memory. Returns the old, or NULL if there are more than `most` entries. */
struct cqe *cq_move(struct cq *cq, struct cqe *entries, uint32_t capacity, uint32_t most);
