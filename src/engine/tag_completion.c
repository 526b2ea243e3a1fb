/* Fills in what a completion says of a tag, and counts the unexpected messages. */
#include "engine/tag_completion.h"

#include "queue/tag_list.h"

/* Only now, since a sender may die within its message, and the program then never sees that. */
static void count_unexpected(const struct qp *qp, struct cqe *cqe)
{
	struct srq *srq = qp->srq;

	lock_take(&srq->lock, RANK_SRQ);
	tag_list_count(srq->tags, qp->tagged->began);
	if (!list_empty(&srq->tags->waiting))
		cqe->wc.wc_flags |= IBV_WC_TM_SYNC_REQ;
	lock_release(&srq->lock, RANK_SRQ);
}

void tags_describe(const struct qp *qp, struct cqe *cqe)
{
	bool failed = cqe->wc.status && cqe->wc.status != IBV_WC_TM_RNDV_INCOMPLETE;

	cqe->of_tag = qp->tagged->in_buffer;
	qp->tagged->in_buffer = false;
	if (failed || cqe->wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		return;
	cqe->wc.opcode = qp->tagged->opcode;
	cqe->wc.wc_flags |= qp->tagged->flags;
	cqe->tag = qp->tagged->tag;
	cqe->tag_context = qp->tagged->context;
	if (cqe_is_unexpected(cqe))
		count_unexpected(qp, cqe);
}

void tags_discount(const struct qp *qp, uint32_t count)
{
	if (!count)
		return;
	lock_take(&qp->srq->lock, RANK_SRQ);
	tag_list_discount(qp->srq->tags, count);
	lock_release(&qp->srq->lock, RANK_SRQ);
}

bool tags_end_request(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
		      struct cqe *cqe)
{
	store_relaxed(&qp->sq.retired, qp->sq.tail);
	if (wqe->op != WQE_READ) {
		/* The program has no request that could tell it of the failure. */
		if (status && status != IBV_WC_WR_FLUSH_ERR)
			qp->raise(qp, IBV_EVENT_QP_FATAL);
		return false;
	}
	*cqe = (struct cqe){
		.wc = { wqe->wr_id, status, IBV_WC_TM_RECV, .byte_len = status ? 0 : wqe->length,
			.qp_num = qp_number(qp), .wc_flags = status ? 0 : IBV_WC_TM_DATA_VALID },
		.queue = qp->rq.number,
		.of_tag = true,
	};
	return true;
}
