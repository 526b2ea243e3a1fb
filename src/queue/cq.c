#include "queue/cq.h"

#include "base/sys.h"

static COLD bool overflow(struct cq *cq)
{
	bool first = !cq->overrun && !cq->ignore_overrun;

	if (first)
		store_relaxed(&cq->overrun, true);
	lock_release(&cq->push_lock);
	if (first)
		cq->notify(cq, CQ_EVENT_OVERRUN);
	return cq->ignore_overrun;
}

bool cq_push(struct cq *cq, const struct cqe *cqe, bool solicited)
{
	lock_take(&cq->push_lock);
	if (unlikely(cq->overrun || cq->head - load_acquire(&cq->tail) == cq->capacity))
		return overflow(cq);

	struct cqe *entry = &cq->entries[cq->head & cq->capacity];
	bool fire = cq->arm == CQ_ARMED || (cq->arm && (solicited || cqe->wc.status));

	*entry = *cqe;
	if (unlikely(cq->timestamps))
		entry->timestamp = sys_now();
	store_release(&cq->head, cq->head + 1);
	if (fire)
		cq->arm = CQ_UNARMED;
	lock_release(&cq->push_lock);

	if (fire)
		cq->notify(cq, CQ_EVENT_COMPLETION);
	return true;
}

bool cq_arm(struct cq *cq, enum cq_arm arm)
{
	lock_take(&cq->push_lock);
	cq->arm = MAX(cq->arm, (uint8_t)arm);
	bool waiting = cq_count(cq);
	lock_release(&cq->push_lock);
	return waiting;
}

static void freeze(struct cq *cq)
{
	lock_take(&cq->pop_lock);
	lock_take(&cq->push_lock);
}

static void thaw(struct cq *cq)
{
	lock_release(&cq->push_lock);
	lock_release(&cq->pop_lock);
}

void cq_purge(struct cq *cq, uint32_t qpn)
{
	freeze(cq);
	uint32_t kept = cq->tail;
	for (uint32_t at = cq->tail; at != cq->head; at++)
		if (cq->entries[at & cq->capacity].wc.qp_num != qpn)
			cq->entries[kept++ & cq->capacity] = cq->entries[at & cq->capacity];
	store_release(&cq->head, kept);
	thaw(cq);
}

struct cqe *cq_move(struct cq *cq, struct cqe *entries, uint32_t capacity)
{
	struct cqe *old = NULL;

	freeze(cq);
	if (cq_count(cq) <= capacity) {
		old = cq->entries;
		for (uint32_t at = cq->tail; at != cq->head; at++)
			entries[at & capacity] = old[at & cq->capacity];
		cq->entries = entries;
		cq->capacity = capacity;
	}
	thaw(cq);
	return old;
}
