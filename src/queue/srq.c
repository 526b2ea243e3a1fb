/* Takes receives from a shared receive queue. */
#include "queue/srq.h"

#include <errno.h>
#include <string.h>

int srq_take_and_unlock(struct srq *srq, struct recv_wqe *wqe, uint32_t length, uint32_t *position,
			struct wakeups *wakeups)
{
	struct work_queue *queue = &srq->queue;
	bool low = false;

	const struct recv_wqe *oldest = wq_at(queue, queue->tail);
	int err = 0;

	invariant(rank_is_held(RANK_SRQ));
	if (unlikely(queue->head - queue->tail <= srq->limit) && srq->fetch)
		srq->fetch(srq);
	if (wq_empty(queue)) {
		err = ENOENT;
	} else if (oldest->length < length) {
		err = EMSGSIZE;
	} else {
		*position = ++queue->tail;

		memcpy(wqe, oldest, sizeof(*wqe) + oldest->num_sge * sizeof(struct ibv_sge));
		store_relaxed(&queue->retired, queue->tail);
		low = queue->head - queue->tail < srq->limit;
		if (low)
			srq->limit = 0;
	}
	lock_release(&srq->lock, RANK_SRQ);

	if (low)
		srq->raise(srq, IBV_EVENT_SRQ_LIMIT_REACHED, wakeups);
	return err;
}

int srq_take(struct srq *srq, struct recv_wqe *wqe, uint32_t length, uint32_t *position,
	     struct wakeups *wakeups)
{
	lock_take(&srq->lock, RANK_SRQ);
	return srq_take_and_unlock(srq, wqe, length, position, wakeups);
}
