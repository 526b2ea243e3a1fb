/* Runs the requests that send nothing. */
#include "engine/local.h"

#include "base/log.h"
#include "engine/gate/gate.h"
#include "engine/pending.h"
#include "engine/scatter.h"
#include "memory/mw.h"

#define COPY_STEP 4096

bool local_may_start(struct qp *qp, const struct send_wqe *wqe)
{
	/* An earlier request that uses the key may yet have to be sent again. */
	if (wqe->op == WQE_INVALIDATE || wqe->op == WQE_LAYOUT)
		return qp->req.next == qp->sq.tail;
	if (wqe->op != WQE_WAIT || wqe->status)
		return true;
	if (before(load_acquire(wqe->wait.counter), wqe->wait.until)) {
		pending_wait(qp);
		return false;
	}
	qp->req.pending_waits = 0;
	return true;
}

/* A card's read follows its earlier writes, and that is all that programs want of it. */
static bool dump(struct qp *qp, const struct send_wqe *wqe)
{
	uint8_t byte;

	if (!wqe_check_readable(&qp->who, wqe))
		return false;
	for (const struct ibv_sge *sge = wqe->sge; sge < wqe->sge + wqe->num_sge; sge++) {
		struct access first = { .by = &qp->who,
					.what = "DUMP",
					.key = sge->lkey,
					.iova = sge->addr,
					.length = 1 };

		if (qp->gated && gate_is_far(qp, &first))
			gate_follow_copies(qp);
		else if (sge->length && !key_read(&first, &byte, COPY_PLAIN, NULL))
			return false;
	}
	return true;
}

static bool copy(struct qp *qp, const struct send_wqe *wqe)
{
	struct access from = { .by = &qp->who,
			       .what = "copy",
			       .key = wqe->copy.from.lkey,
			       .iova = wqe->copy.from.addr,
			       .length = wqe->length };
	struct access to = { .by = &qp->who,
			     .what = "copy",
			     .right = IBV_ACCESS_LOCAL_WRITE,
			     .key = wqe->copy.to.lkey,
			     .iova = wqe->copy.to.addr,
			     .length = wqe->length };
	uint8_t bytes[COPY_STEP];

	if (!key_check(&from) || !key_check(&to))
		return false;
	if (qp->gated && (gate_is_far(qp, &from) || gate_is_far(qp, &to)))
		return gate_copy(qp, &from, &to);
	for (uint32_t left = wqe->length; left; left -= (uint32_t)to.length) {
		from.length = to.length = MIN(left, sizeof(bytes));
		if (!key_read(&from, bytes, COPY_PLAIN, NULL) || !key_write(&to, bytes, COPY_PLAIN))
			return false;
		from.iova += to.length;
		to.iova += to.length;
	}
	return true;
}

static bool change_key(const struct qp *qp, const struct send_wqe *wqe)
{
	if (wqe->op == WQE_BIND)
		return mw_bind(&qp->who, &wqe->bind);
	if (wqe->op == WQE_REGISTER)
		return region_register(&qp->who, &wqe->bind);
	if (wqe->op == WQE_LAYOUT)
		return key_set_layout(&qp->who, &wqe->layout, (const struct key_piece *)wqe->sge);
	return key_invalidate(&qp->who, wqe->imm);
}

enum ibv_wc_status local_run(struct qp *qp, const struct send_wqe *wqe)
{
	switch (wqe->op) {
	case WQE_NOP:
	case WQE_WAIT:
		return IBV_WC_SUCCESS;
	case WQE_DUMP:
		return dump(qp, wqe) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
	case WQE_COPY:
		if (wqe->length > MAX_LOCAL_COPY)
			return refuse(IBV_WC_LOC_LEN_ERR,
				      "QP %#x: a copy of %u bytes exceeds the limit of %u",
				      qp_number(qp), wqe->length, MAX_LOCAL_COPY);
		return copy(qp, wqe) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
	default:
		if (!change_key(qp, wqe))
			return IBV_WC_MW_BIND_ERR;
		/* No byte moves under the old key once this has completed. */
		if (qp->gated)
			gate_follow_copies(qp);
		return IBV_WC_SUCCESS;
	}
}
