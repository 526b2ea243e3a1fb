/* Sends a small SEND or WRITE in one call to the link, if nothing is ahead of it. */
#include "engine/fast_path.h"

#include <string.h>

#include "engine/request.h"

void fast_path_reconsider(struct qp *qp)
{
	const struct requester *req = &qp->req;
	bool connected = qp->state == IBV_QPS_RTS && qp->kind == QP_RC;
	bool held_back =
		req->rnr_waiting || req->one_at_a_time || qp->resp.owes_answer || qp->gated;
	bool open = connected && qp->link->ops->send_small && !held_back && !req->pacer.kbps;

	if (open && !qp->fast_path_open) {
		struct packet model = qp_packet(qp, 0, 0);

		qp->req.template = qp->link->ops->make_template(&model);
	}
	qp->fast_path_open = open;
}

/* Whether the newest WQE is the only one to send, and is not being sent again. */
static bool is_alone(const struct qp *qp)
{
	const struct requester *req = &qp->req;

	return req->next + 1 == qp->sq.head && req->started == req->next && reliability_space(qp);
}

static bool is_small_message(const struct send_wqe *wqe)
{
	return wqe->op <= WQE_WRITE_IMM && wqe->length <= SMALL_PAYLOAD && !wqe->status &&
	       !(wqe->flags & WQE_FENCE);
}

static bool gather(const struct qp *qp, const struct send_wqe *wqe, uint8_t *payload)
{
	if (wqe->flags & WQE_INLINE) {
		/* A WQE has room for at least one scatter entry. */
		memcpy(payload, wqe->sge, sizeof(struct ibv_sge));
		if (wqe->length > sizeof(struct ibv_sge))
			memcpy(payload, wqe->sge, SMALL_PAYLOAD);
		return true;
	}

	if (unlikely(wqe->num_sge != 1))
		return false;

	const void *from = key_plain_memory(&(struct access){
		&qp->who, .key = wqe->sge->lkey, .iova = wqe->sge->addr, .length = wqe->length });

	return likely(from) && guard_copy(payload, from, wqe->length, COPY_PLAIN);
}

bool fast_path_send(struct qp *qp)
{
	const struct send_wqe *wqe = qp_wqe(qp, qp->req.next);
	uint8_t payload[SMALL_PAYLOAD] = { 0 };

	if (unlikely(!qp->fast_path_open || !is_alone(qp) || !is_small_message(wqe) ||
		     !gather(qp, wqe, payload)))
		return false;

	struct packet packet = { .psn = qp->req.psn & PSN_MASK };

	request_describe(qp, wqe, 0, wqe->length, &packet);
	packet.payload = payload;
	if (unlikely(!qp->link->ops->send_small(qp->link, &qp->req.template, &packet)))
		return false;
	engine_count_sent(qp->engine, &packet);
	qp->req.started++;
	qp->req.end_psn = qp->req.psn + 1;
	request_sent(qp, &packet, 1);
	return true;
}
