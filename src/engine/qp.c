/* Attaching, modifying, resetting and querying a QP. */
#include "engine/qp.h"

#include "engine/completer.h"
#include "engine/completion.h"
#include "engine/congestion.h"
#include "engine/dc_control.h"
#include "engine/gate/gate.h"
#include "engine/late_acks.h"
#include "engine/moderation.h"
#include "engine/pacer.h"
#include "engine/reference.h"
#include "engine/reliability.h"
#include "engine/replies.h"
#include "engine/requester.h"
#include "engine/tag_completion.h"
#include "engine/tracing.h"
#include "engine/transitions.h"

#define MAX_RETRY_COUNT 7
/* IBV_MTU_256 is 1. */
#define MTU_SHIFT(mtu) ((uint8_t)((mtu) + 7))

static void pending_due(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, pending_timer);

	if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE) {
		qp_flush(qp);
		return;
	}
	reliability_resumed(qp);
	sender_wake(qp->engine, &qp->req.sender);
}

static void clear(struct qp *qp)
{
	memset(&qp->attr, 0, sizeof(qp->attr));
	memset(&qp->req, 0, sizeof(qp->req));
	memset(&qp->resp, 0, sizeof(qp->resp));
	memset(&qp->late, 0, sizeof(qp->late));
	memset(&qp->route, 0, sizeof(qp->route));
	memset(&qp->history, 0, sizeof(qp->history));
	if (qp->resources)
		memset(qp->resources, 0, qp->resource_count * sizeof(struct resource));
	if (qp_matches_tags(qp))
		*qp->tagged = (struct tagged_message){ 0 };
	qp->link = NULL;
	qp_close_fast_paths(qp);
	qp->dest_qp = 0;
	qp->pkey_index = 0;
	qp->migration = IBV_MIG_MIGRATED;
	memset(&qp->alternate, 0, sizeof(qp->alternate));
	qp->ended_by_program = qp->has_referred = qp->owes_last_wqe = false;
	qp->req.sender.run = requester_run;
	qp->resp.sender.run = replies_run;
	list_init(&qp->req.sender.node);
	list_init(&qp->resp.sender.node);
	timer_init(&qp->req.timer, completer_timeout);
	timer_init(&qp->late.timer, reply_held_too_long);
	timer_init(&qp->pending_timer, pending_due);
	pacer_init(qp);
	gate_init(qp);
	congestion_reset(qp);
	wq_reset(&qp->sq);
	wq_reset(&qp->rq);
	qp->traced = 0;
	qp_set_state(qp, IBV_QPS_RESET);
}

/* The program ends the connection. Whatever was executed is still acknowledged. */
static void hang_up(struct qp *qp)
{
	if (qp->gated)
		gate_stop(qp);
	reference_revoke(qp, REVOKE_QP);
	qp->resp.reply_count = 0;
	reply_stop_holding(qp);
	replies_run(&qp->resp.sender);
}

static void hang_up_all(struct qp *qp)
{
	for_each_dc_responder(responder, qp) {
		hang_up(responder);
		/* Its initiator then connects anew, which a later target of this number can accept.
		 */
		dc_recall(responder);
	}
	hang_up(qp);
}

static void forget(struct qp *qp)
{
	list_remove(&qp->resp.sender.node);
	pacer_join(qp, 0, 0);
	pacer_set_static(qp, 0);
	pacer_set(qp, 0, 0);
	requester_stop(qp);
	late_ack_sent(qp);
	timer_stop(&qp->pending_timer);
	qp_end_moderation(qp);
	if (qp->sq.number)
		sink_ops(qp->send_cq)->withdraw(qp->send_cq, &qp->sq);
	if (qp->rq.number)
		tags_discount(qp, sink_ops(qp->recv_cq)->withdraw(qp->recv_cq, &qp->rq));
	qp->epoch++;
	if (qp->kind == QP_DC_INITIATOR)
		qp->initiator->failed = 0;
	clear(qp);
}

static void reset(struct qp *qp)
{
	hang_up_all(qp);
	for_each_dc_responder(responder, qp)
		forget(responder);
	forget(qp);
}

void qp_init(struct engine *engine, struct qp *qp, uint32_t qpn)
{
	qp->engine = engine;
	qp->who.qpn = qpn;
	clear(qp);
}

void qp_attach(struct engine *engine, struct qp *qp, uint32_t index)
{
	invariant(qp->kind != QP_XRC_RECV);
	qp_init(engine, qp, engine->lane_id << QP_INDEX_BITS | index);
	if (qp->send_cq)
		wq_take_number(&qp->sq, QUEUE_SENDS);
	if (qp->recv_cq)
		wq_take_number(&qp->rq, QUEUE_RECEIVES);
	engine->qps[index] = qp;
}

void qp_detach(struct qp *qp)
{
	reset(qp);
	wq_give_up_number(&qp->sq);
	wq_give_up_number(&qp->rq);
	qp->gated = false;
	qp->recv_alarm = WAKE_THREAD;
	qp->engine->qps[qpn_index(qp_number(qp))] = NULL;
}

void qp_give_resources(struct qp *qp, struct resource *resources, uint32_t count)
{
	invariant(count >= MAX(qp->resource_count, MIN_RESOURCES) && count <= MAX_RD_ATOMIC &&
		  !(count & (count - 1)));
	for (uint32_t i = 0; i < qp->resource_count; i++) {
		resources[(qp->resp.first_reply + i) % count].reply = *reply_at(qp, i);
		resources[(qp->resp.next_saved - i - 1) % count].saved = *saved_at(qp, i + 1);
	}
	qp->resources = resources;
	qp->resource_count = count;
}

/* Linux's drivers keep a READ depth as a power of two, and their requesters use all of it. */
static uint8_t rounded_depth(uint8_t depth)
{
	return depth ? (uint8_t)round_up_pow2(depth) : 0;
}

void qp_store_attributes(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, unsigned int mask)
{
#define STORE_AS(attribute, field, value) \
	(to->field = mask & IBV_QP_##attribute ? (value) : to->field)
#define STORE(attribute, field) STORE_AS(attribute, field, from->field)
	STORE(ACCESS_FLAGS, qp_access_flags);
	STORE(PORT, port_num);
	STORE(PKEY_INDEX, pkey_index);
	STORE(QKEY, qkey);
	STORE(AV, ah_attr);
	STORE(PATH_MTU, path_mtu);
	STORE(TIMEOUT, timeout);
	/* Linux passes larger values to the card unchecked. */
	STORE_AS(RETRY_CNT, retry_cnt, MIN(from->retry_cnt, MAX_RETRY_COUNT));
	STORE_AS(RNR_RETRY, rnr_retry, MIN(from->rnr_retry, MAX_RETRY_COUNT));
	STORE_AS(MIN_RNR_TIMER, min_rnr_timer, from->min_rnr_timer & AETH_VALUE_MASK);
	STORE_AS(MAX_QP_RD_ATOMIC, max_rd_atomic, rounded_depth(from->max_rd_atomic));
	STORE_AS(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, rounded_depth(from->max_dest_rd_atomic));
#undef STORE_AS
#undef STORE
}

static void change_state(struct qp *qp, enum ibv_qp_state to, bool notify_drained)
{
	enum ibv_qp_state from = qp->state;

	qp_set_state(qp, to);
	if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
		qp->attr.en_sqd_async_notify = notify_drained;
		qp->req.draining = true;
		completer_advance(qp);
	} else if (to == IBV_QPS_RTS && !wq_empty(&qp->sq)) {
		sender_wake(qp->engine, &qp->req.sender);
	}
}

void qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
	       const struct route *route)
{
	enum ibv_qp_state to = qp_target(qp->state, attr, mask);
	struct requester *req = &qp->req;

	qp_close_fast_paths(qp);
	if (to == IBV_QPS_RESET) {
		reset(qp);
		return;
	}
	if (to == IBV_QPS_ERR) {
		hang_up_all(qp);
		qp->ended_by_program |= qp->state != IBV_QPS_ERR;
		qp_enter_error(qp);
		return;
	}

	qp_store_attributes(&qp->attr, attr, mask);
	invariant(qp->kind != QP_RC || qp->attr.max_dest_rd_atomic <= qp->resource_count);
	qp->timeout = qp->attr.timeout;
	qp->pkey_index = qp->attr.pkey_index % MAX_PKEYS;
	qp->rights = (uint16_t)qp->attr.qp_access_flags;
	if (qp->kind == QP_UD || qp_has_frames(qp))
		qp->attr.path_mtu = qp->engine->port.mtu;
	if (qp_has_frames(qp))
		qp_use_link(qp, qp->engine->links[LINK_FRAMES]);
	qp->mtu_shift = MTU_SHIFT(qp->attr.path_mtu);
	if (mask & IBV_QP_AV) {
		qp->route = *route;
		qp_use_link(qp, qp->engine->links[route->link]);
		qp->path_sum = route_path_sum(route);
		qp->attr.ah_attr.grh.hop_limit = route->hop_limit;
		pacer_set_static(qp, static_rate_kbps(attr->ah_attr.static_rate));
	}
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		req->max_awaited = kind_is_dc(qp->kind) ? MIN(attr->max_rd_atomic, DC_READ_DEPTH)
							: attr->max_rd_atomic;
	if (mask & IBV_QP_DEST_QPN)
		qp->dest_qp = attr->dest_qp_num & QPN_MASK;
	/* Programs pass random 32-bit numbers, of which cards take 24. */
	if (mask & IBV_QP_RQ_PSN)
		qp->resp.psn = qp->history.first_rq_psn = attr->rq_psn & PSN_MASK;
	if (mask & IBV_QP_SQ_PSN) {
		qp->history.first_sq_psn = attr->sq_psn & PSN_MASK;
		requester_set_psn(req, attr->sq_psn & PSN_MASK);
		congestion_reset(qp);
	}
	if (mask & IBV_QP_RATE_LIMIT)
		pacer_set(qp, attr->rate_limit, 0);
	change_state(qp, to, mask & IBV_QP_EN_SQD_ASYNC_NOTIFY && attr->en_sqd_async_notify);
}

void qp_query(const struct qp *qp, struct ibv_qp_attr *attr)
{
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->state;
	attr->path_mig_state = qp->migration;
	attr->sq_draining = qp->req.draining;
	attr->dest_qp_num = qp->dest_qp;
	attr->rq_psn = qp->resp.psn;
	attr->sq_psn = qp->req.sent_psn & PSN_MASK;
}
