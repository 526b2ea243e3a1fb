/* Writes a small request straight into a ring's slot, and executes one straight from there. */
#include "engine/fast_path.h"

#include <string.h>

#include "engine/completion.h"
#include "engine/request.h"
#include "link/shm/small.h"

#define NARROW_PAYLOAD (SMALL_PAYLOAD / 2)

static bool uses_ring(const struct qp *qp)
{
	return qp->kind == QP_RC && qp->link && qp->link->is_ring && !qp->gated;
}

void fast_path_reconsider(struct qp *qp)
{
	const struct requester *req = &qp->req;
	bool held_back = req->rnr_waiting || req->one_at_a_time || qp->resp.owes_answer;
	bool open = qp->state == IBV_QPS_RTS && uses_ring(qp) && !held_back && !req->pacer.kbps;

	if (open && !qp->fast_path_open) {
		struct packet model = qp_packet(qp, 0, 0);

		qp->req.template = small_template(&model);
	}
	qp->fast_path_open = open;
}

/* Whether the next WQE has not begun, and nothing waits ahead of it. */
static bool is_first_in_line(const struct qp *qp)
{
	const struct requester *req = &qp->req;

	return req->started == req->next && req->next != qp->sq.head &&
	       !list_linked(&req->sender.node) && req->psn - req->done_psn < PSN_WINDOW;
}

static bool is_small_message(const struct send_wqe *wqe)
{
	return wqe->op <= WQE_WRITE_IMM && !wqe->status &&
	       wqe->length <= (wqe->op >= WQE_WRITE ? NARROW_PAYLOAD : SMALL_PAYLOAD) &&
	       !(wqe->flags & (WQE_FENCE | WQE_RENDEZVOUS));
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

static void note_sent(struct qp *qp, uint8_t opcode, uint32_t length)
{
	struct requester *req = &qp->req;

	engine_count_sent(qp->engine, &(struct packet){ .opcode = opcode, .length = length });
	req->bytes += length;
	req->next = ++req->started;
	req->first_psn = req->sent_psn = ++req->psn;
	if (!timer_going(&req->timer))
		reliability_wait(qp);
}

bool fast_path_send(struct qp *qp, struct ring_producer *ring, uint32_t consumer_index)
{
	const struct send_wqe *wqe = qp_wqe(qp, qp->req.next);
	struct ring_slot *slot = small_reserve(ring);

	if (unlikely(!slot || !is_first_in_line(qp) || !is_small_message(wqe)))
		return false;

	bool is_write = wqe->op >= WQE_WRITE;

	if (unlikely(!gather(qp, wqe, is_write ? slot->narrow_payload : slot->wide_payload)))
		return false;

	uint8_t opcode = request_operation(wqe, true, true);
	uint32_t length = wqe->length;

	invariant(qp->req.psn == qp->req.sent_psn);
	small_write(ring, slot, &qp->req.template, qp->req.psn & PSN_MASK, length);
	slot->consumer_index = consumer_index;
	slot->opcode = opcode;
	slot->syndrome = request_wakes(qp, wqe);
	slot->imm = wqe->imm;
	if (unlikely(request_is_solicited(wqe)))
		slot->flags |= SLOT_SOLICITED;
	if (is_write) {
		slot->va = wqe->remote.va;
		slot->key = wqe->remote.rkey;
		slot->dma_length = length;
	}
	ring_stamp(ring, slot);
	note_sent(qp, opcode, length);
	return true;
}

/* Whether the responder is between two messages, and has nothing else on its mind. */
static bool is_at_rest(const struct qp *qp)
{
	const struct responder *resp = &qp->resp;

	return uses_ring(qp) && qp_receives(qp) && resp->established && !resp->message &&
	       !resp->nak_sent && !resp->reply_count && !qp_matches_tags(qp) &&
	       !qp->engine->port.pkeys;
}

NOINLINE void fast_path_publish_promise(struct qp *qp)
{
	uint64_t promise = promise_of(qp_number(qp), qp->recv_alarm);

	if (is_at_rest(qp) && !qp->srq && !wq_empty(&qp->rq))
		promise = promise_made_sure(promise, qp->dest_qp, qp->resp.psn);
	store_release(&qp->engine->promises[promise_place(qp_number(qp))], promise);
}

static NOINLINE uint64_t open_responder(struct qp *qp)
{
	struct packet model = { .dest_qp = qp_number(qp),
				.mtu_shift = qp->mtu_shift,
				.path_sum = qp->path_sum,
				.epoch = qp->resp.epoch };

	return qp->resp.expected = is_at_rest(qp) ? small_template(&model).header : 0;
}

/* Whether it is the next packet from the QP's peer, on the same path as the last. */
static bool is_expected(struct qp *qp, const struct ring_slot *slot, uint32_t peer_lane_id)
{
	uint64_t header = small_header(slot->header);

	return (likely(header == qp->resp.expected) || header == open_responder(qp)) &&
	       slot->psn == (qp->resp.psn | (uint32_t)qp->path_sum << 24) &&
	       (peer_lane_id << QP_INDEX_BITS | qpn_index(slot->src_index)) == qp->dest_qp;
}

static bool store(const struct access *access, const void *payload)
{
	void *to = key_plain_memory(access);

	return likely(to) && guard_copy(to, payload, access->length, COPY_LAST);
}

static bool store_write(struct qp *qp, const struct ring_slot *slot, uint32_t length)
{
	struct access access = { &qp->who, .right = IBV_ACCESS_REMOTE_WRITE, .key = slot->key,
				 .iova = slot->va, .length = length };

	if (unlikely(length > NARROW_PAYLOAD || slot->dma_length != length ||
		     !(qp->rights & IBV_ACCESS_REMOTE_WRITE) ||
		     !store(&access, slot->narrow_payload)))
		return false;
	count(qp->engine->counters, COUNT_RX_WRITE);
	return true;
}

static bool store_send(struct qp *qp, const struct ring_slot *slot, uint32_t length)
{
	const struct ibv_sge *sge = qp->resp.recv->sge;
	struct accessor by = recv_accessor(qp);

	if (unlikely(length > SMALL_PAYLOAD || !qp->resp.recv->num_sge || length > sge->length))
		return false;
	return store(&(struct access){ &by, .right = IBV_ACCESS_LOCAL_WRITE, .key = sge->lkey,
				       .iova = sge->addr, .length = length },
		     slot->wide_payload);
}

static void note_received(struct qp *qp, uint8_t opcode, uint32_t length)
{
	engine_count_received(qp->engine, &(struct packet){ .opcode = opcode, .length = length });
	qp->resp.psn = (qp->resp.psn + 1) & PSN_MASK;
	qp->resp.msn++;
	qp->resp.bytes += length;
}

static bool take_write(struct qp *qp, const struct ring_slot *slot)
{
	uint32_t length = load_relaxed(&slot->length);

	if (!store_write(qp, slot, length))
		return false;
	note_received(qp, OP_WRITE_ONLY, length);
	qp->engine->one_sided++;
	return true;
}

/* A receive that it has taken in vain stays the QP's, and the responder finds it there. */
static NOINLINE FLATTEN bool take_message(struct qp *qp, const struct ring_consumer *ring,
					  const struct ring_slot *slot)
{
	uint32_t length = load_relaxed(&slot->length);
	uint8_t opcode = load_relaxed(&slot->opcode);
	bool is_write = opcode == OP_WRITE_ONLY_IMM;

	if (unlikely(opcode != OP_SEND_ONLY && opcode != OP_SEND_ONLY_IMM && !is_write) ||
	    unlikely(is_write && !(qp->rights & IBV_ACCESS_REMOTE_WRITE)) || !take_recv(qp) ||
	    !(is_write ? store_write(qp, slot, length) : store_send(qp, slot, length)))
		return false;

	struct cqe cqe = recv_completion(qp, is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
					 length, &qp->route);

	cqe.solicited = slot->flags & SLOT_SOLICITED;
	if (opcode != OP_SEND_ONLY) {
		cqe.wc.wc_flags |= IBV_WC_WITH_IMM;
		cqe.wc.imm_data = htobe32(slot->imm);
	}
	note_received(qp, opcode, length);
	ring_confirm(ring);
	complete_recv(qp, &cqe);
	return true;
}

FLATTEN uint32_t fast_path_receive(struct engine *engine, struct ring_consumer *ring,
				   uint32_t count, uint32_t peer_lane_id)
{
	uint32_t left = count;

	for (; left; left--) {
		const struct ring_slot *slot = small_slot(ring->ring, ring->next);
		struct qp *qp = engine->qps[qpn_index(slot->dest_qp)];

		if (unlikely(!qp || !is_expected(qp, slot, peer_lane_id)))
			break;
		trace_small_arrival(qp);
		if (unlikely(slot->opcode == OP_WRITE_ONLY ? !take_write(qp, slot)
							   : !take_message(qp, ring, slot)))
			break;
		fast_path_promise(qp);
		ring_advance(ring, false);
	}
	return count - left;
}
