/* Receive requests, for a QP's own queue and a shared one alike. */
#pragma once

#include "base/log.h"
#include "objects/providers/provider.h"
#include "queue/work_queue.h"

static inline int post_one_recv(struct work_queue *queue, const struct ibv_recv_wr *wr)
{
	struct recv_wqe *wqe = wq_reserve(queue, queue->head);
	uint64_t length = 0;

	if (unlikely(!wqe))
		return refuse(
			REFUSED_FULL,
			"post_recv refused: the queue's %u entries are in use until their completions are polled",
			wq_capacity(queue));
	if (unlikely((uint32_t)wr->num_sge > queue->max_sge))
		return refuse(REFUSED_SGES,
			      "post_recv refused: %d scatter entries exceed the queue's %u",
			      wr->num_sge, queue->max_sge);
	for (int i = 0; i < wr->num_sge; i++) {
		wqe->sge[i] = wr->sg_list[i];
		length += wr->sg_list[i].length;
	}
	wqe->wr_id = wr->wr_id;
	wqe->num_sge = (uint32_t)wr->num_sge;
	wqe->length = (uint32_t)MIN(length, UINT32_MAX);
	queue->head++;
	return 0;
}

/* Posts a chain up to its first bad request. The caller holds the queue's lock. */
static inline int post_recv_chain(struct work_queue *queue, struct ibv_recv_wr *wr,
				  struct ibv_recv_wr **bad_wr)
{
	for (; wr; wr = wr->next) {
		int err = post_one_recv(queue, wr);

		if (unlikely(err)) {
			*bad_wr = wr;
			return post_result(POST_RECV, err);
		}
	}
	return 0;
}
