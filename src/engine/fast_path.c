#include "engine/fast_path.h"

#include <string.h>

#include "engine/completer.h"

static const uint8_t only_ops[] = {
	[WQE_SEND] = OP_SEND_ONLY,	     [WQE_SEND_IMM] = OP_SEND_ONLY_IMM,
	[WQE_SEND_INV] = OP_SEND_ONLY_INV,   [WQE_WRITE] = OP_WRITE_ONLY,
	[WQE_WRITE_IMM] = OP_WRITE_ONLY_IMM,
};

static bool nothing_in_the_way(const struct qp *qp)
{
	const struct requester *req = &qp->req;

	return qp->state == IBV_QPS_RTS && qp->service == SERVICE_RC && qp->link->send_small &&
	       req->next + 1 == qp->sq.head && req->started == req->next &&
	       !(req->rnr_waiting | req->one_at_a_time | req->pacer.kbps | qp->resp.holds_answer) &&
	       req->psn - req->done_psn < PSN_WINDOW;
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

	const void *from = wqe->num_sge != 1
				   ? NULL
				   : key_plain_memory(&(struct access){
					     &qp->who, .key = wqe->sge->lkey,
					     .iova = wqe->sge->addr, .length = wqe->length });

	return from && guard_copy(payload, from, wqe->length, COPY_PLAIN);
}

bool fast_path_send(struct qp *qp)
{
	struct requester *req = &qp->req;
	struct send_wqe *wqe = wq_at(&qp->sq, req->next);
	uint8_t payload[SMALL_PAYLOAD] = { 0 };

	if (!nothing_in_the_way(qp) || !is_small_message(wqe) || !gather(qp, wqe, payload))
		return false;

	struct packet packet = qp_packet(qp, only_ops[wqe->op], req->psn);

	packet.payload = payload;
	packet.length = packet.dma_length = wqe->length;
	packet.solicited = wqe->flags & WQE_SOLICITED && wqe->op != WQE_WRITE;
	packet.imm = wqe->imm;
	packet.va = wqe->remote.va;
	packet.rkey = wqe->remote.rkey;
	if (!qp->link->send_small(qp->link, &packet))
		return false;

	engine_count_sent(qp->engine, &packet);
	req->bytes += wqe->length;
	wqe->first_psn = req->psn++;
	wqe->end_psn = req->sent_psn = req->psn;
	req->started = ++req->next;
	if (!timer_going(&req->timer))
		completer_wait(qp);
	return true;
}
