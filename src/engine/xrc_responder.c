/* Keeps each responder in step with its receive QP, and gives it the SRQ that a request names. */
#include "engine/xrc_responder.h"

#include "base/log.h"
#include "engine/completion.h"
#include "engine/moderation.h"
#include "engine/qp.h"
#include "engine/responder.h"

#define RECEIVING_ATTRIBUTES                                                                       \
	(IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_PKEY_INDEX | \
	 IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_DEST_RD_ATOMIC)

#define responder_of(its_qp) container_of(its_qp, struct xrc_responder, qp)

static struct xrc_target *target_of(const struct qp *qp)
{
	return &qp->engine->xrc->targets[qp_number(qp)];
}

/* Any event but COMM_EST means that the responder has failed, and so the whole QP has. */
static void raise_event(struct qp *qp, enum ibv_event_type type)
{
	struct xrc_target *target = target_of(qp);
	uint32_t life = responder_of(qp)->life;

	if (type == IBV_EVENT_COMM_EST ? xrc_progress(target).life != life
				       : !xrc_fail(target, life))
		return;
	if (type != IBV_EVENT_QP_LAST_WQE_REACHED)
		atomic_or(&target->events, 1U << type);
	qp->engine->xrc->announce(qp->engine, qp_number(qp));
}

static void set_up(struct engine *engine, uint32_t number)
{
	struct xrc_engine *xrc = engine->xrc;
	struct xrc_responder *responder = &xrc->responders[number];
	struct qp *qp = &responder->qp;

	qp->kind = QP_XRC_RECV;
	qp->who.table = xrc->keys;
	qp->srq_copy = (void *)responder->receive;
	qp->raise = raise_event;
	qp_init(engine, qp, number);
	qp_give_resources(qp, responder->resources, MAX_RD_ATOMIC);
	xrc->in_use[xrc->count++] = (uint16_t)number;
}

static void move_to(struct qp *qp, enum ibv_qp_state state)
{
	qp_modify(qp, &(struct ibv_qp_attr){ state }, IBV_QP_STATE, NULL);
}

/* Returns false for settings that no program could have made, or that a RESET has just wiped. */
static bool take_settings(struct qp *qp)
{
	struct xrc_settings settings;

	responder_of(qp)->version = xrc_read_settings(target_of(qp), &settings);
	if (settings.route.link >= LINK_MULTICAST || settings.attr.path_mtu < IBV_MTU_256 ||
	    settings.attr.path_mtu > IBV_MTU_4096)
		return false;
	settings.attr.qp_state = IBV_QPS_RTR;
	qp_modify(qp, &settings.attr, IBV_QP_STATE | RECEIVING_ATTRIBUTES, &settings.route);
	return true;
}

static void follow(struct qp *qp)
{
	struct xrc_responder *responder = responder_of(qp);
	union xrc_progress now = xrc_progress(target_of(qp));

	if (now.life != responder->life) {
		/* The receive that it was filling belongs to an SRQ, which goes on. */
		qp_enter_error(qp);
		move_to(qp, IBV_QPS_RESET);
		responder->life = now.life;
	}
	if (now.state == IBV_QPS_ERR && qp->state != IBV_QPS_ERR)
		move_to(qp, IBV_QPS_ERR);
	if (now.state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)
		return;
	if ((qp->state == IBV_QPS_RESET ||
	     responder->version != load_acquire(&target_of(qp)->version)) &&
	    !take_settings(qp))
		return;
	store_relaxed(&qp->state, now.state);
	/* Another lane has had the packet that this one has asked for. */
	if (qp->resp.psn != now.psn)
		qp->resp.nak_sent = false;
	qp->resp.psn = now.psn;
	qp->resp.msn = now.msn;
}

static void publish(const struct qp *qp)
{
	union xrc_progress seen = xrc_progress(target_of(qp)), next;

	do {
		next = seen;
		next.psn = qp->resp.psn & PSN_MASK;
		next.msn = qp->resp.msn & PSN_MASK;
	} while (seen.life == responder_of(qp)->life && !xrc_advance(target_of(qp), &seen, next));
}

struct qp *xrc_find_responder(struct engine *engine, const struct packet *request)
{
	struct xrc_engine *xrc = engine->xrc;
	uint32_t number = request->dest_qp;

	if (!xrc) {
		(void)drop(engine->counters, COUNT_FOREIGN, "dropped %s: there is no XRC SRQ %#x",
			   packet_name(request), request->srq);
		return NULL;
	}
	if (number >= MAX_XRC_TARGETS || !load_acquire(&xrc->targets[number].domain)) {
		(void)drop(engine->counters, COUNT_FOREIGN,
			   "dropped %s: there is no XRC receive QP %#x", packet_name(request),
			   number);
		return NULL;
	}
	if (!xrc->responders[number].qp.engine)
		set_up(engine, number);
	follow(&xrc->responders[number].qp);
	return &xrc->responders[number].qp;
}

/* NULL if the QP's domain has no SRQ with the request's number. */
static struct srq *find_srq(const struct qp *qp, const struct packet *request)
{
	struct srq *srq = qp->engine->xrc->srqs[qpn_index(request->srq)];

	return srq && srq->number == request->srq &&
			       srq->domain == load_relaxed(&target_of(qp)->domain)
		       ? srq
		       : NULL;
}

bool xrc_execute(struct qp *qp, const struct packet *request)
{
	struct srq *named = find_srq(qp, request);
	const void *pd = named ? named->pd : NULL;
	bool expected = request->psn == qp->resp.psn;

	/* The responses that are due are read under the PD that the QP has now. */
	if (qp->resp.reply_count && pd != qp->who.pd)
		return drop(qp->engine->counters, COUNT_OUT_OF_SEQUENCE,
			    "QP %#x: dropped %s: it still answers the READs of another SRQ",
			    qp_number(qp), packet_name(request));
	if (expected && (!named || (qp->resp.message && named != qp->srq))) {
		explain("QP %#x: %s refused: %s SRQ %#x", qp_number(qp), packet_name(request),
			named ? "its message began in another than" : "its XRC domain has no",
			request->srq);
		responder_refuse(qp, request);
		return false;
	}
	/* Without an SRQ there is no PD to read under. */
	if (!named && packet_traits(request) & IS_READ)
		return drop(qp->engine->counters, COUNT_FOREIGN,
			    "QP %#x: dropped %s: its XRC domain has no SRQ %#x", qp_number(qp),
			    packet_name(request), request->srq);
	if (expected) {
		qp->srq = named;
		qp->recv_cq = named->cq;
		qp->recv_flags = named->recv_flags;
	}
	qp->who.pd = pd;

	bool executed = responder_receive(qp, request);

	if (executed)
		publish(qp);
	return executed;
}

void xrc_follow_all(struct engine *engine)
{
	for_each_xrc_responder(qp, engine->xrc)
		follow(qp);
}

void xrc_add_srq(struct engine *engine, struct srq *srq)
{
	struct xrc_engine *xrc = engine->xrc;

	/* Numbers go round, so that a late packet does not find a new SRQ under an old one. */
	do
		xrc->last_srq = (xrc->last_srq + 1) % QPS_PER_LANE;
	while (xrc->srqs[xrc->last_srq]);
	xrc->srqs[xrc->last_srq] = srq;
	srq->number = engine->lane_id << QP_INDEX_BITS | xrc->last_srq;
}

void xrc_remove_srq(struct engine *engine, const struct srq *srq)
{
	invariant(engine->xrc->srqs[qpn_index(srq->number)] == srq);
	engine->xrc->srqs[qpn_index(srq->number)] = NULL;
	for_each_xrc_responder(qp, engine->xrc) {
		qp_end_moderation(qp);
		/* The PD may go next. The sender asks again for what another SRQ still owes it. */
		if (qp->who.pd == srq->pd) {
			qp->who.pd = NULL;
			qp->resp.reply_count = 0;
		}
		if (qp->srq != srq)
			continue;
		qp->resp.recv = NULL;
		qp->srq = NULL;
		qp->recv_cq = NULL;
	}
}
