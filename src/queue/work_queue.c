#include "queue/work_queue.h"

#include <string.h>

bool srq_take(struct srq *srq, struct recv_wqe *wqe)
{
	struct work_queue *queue = &srq->queue;
	bool low = false;

	lock_take(&srq->lock);
	bool found = !wq_empty(queue);
	if (found) {
		const struct recv_wqe *oldest = wq_at(queue, queue->tail++);

		memcpy(wqe, oldest, sizeof(*wqe) + oldest->num_sge * sizeof(struct ibv_sge));
		store_relaxed(&queue->retired, queue->tail);
		low = queue->head - queue->tail < srq->limit;
		if (low)
			srq->limit = 0;
	}
	lock_release(&srq->lock);

	if (low)
		srq->limit_reached(srq);
	return found;
}
