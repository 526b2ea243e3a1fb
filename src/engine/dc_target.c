/* Gives out a DC target's responders, takes them back, and hands each its requests. */
#include "engine/dc_target.h"

#include "base/log.h"
#include "engine/addressing.h"
#include "engine/completion.h"
#include "engine/dc_control.h"
#include "engine/qp.h"
#include "engine/replies.h"
#include "engine/responder.h"

/* So many recalls in a row are not all lost by chance. */
#define MIN_RECALLS 8

/* A request that is refused ends only its own connection. A full CQ concerns them all. */
static void raise_event(struct qp *responder, enum ibv_event_type type)
{
	struct qp *qp = dc_target_of(responder);

	if (type == IBV_EVENT_QP_FATAL && qp->state != IBV_QPS_ERR) {
		qp->raise(qp, type);
		qp_enter_error(qp);
	}
}

/* A responder has no requests to send, so this takes its requester's turns. */
static bool send_accept(struct sender *sender)
{
	struct qp *qp = container_of(sender, struct qp, req.sender);
	struct dc_responder *responder = dc_responder_of(qp);
	struct dc_control accept = { .word = DC_ACCEPT,
				     .nonce = responder->nonce,
				     .psn = qp->resp.psn,
				     .ticket = dc_ticket(qp->path_sum, dc_place(qp)) };

	if (!responder->accept_due || qp_is_held(qp))
		return true;
	responder->accept_due = !dc_send(qp, sender, &accept);
	return !responder->accept_due;
}

static void accept_caller(struct dc_responder *responder)
{
	responder->accept_due = true;
	responder->recalls = 0;
	sender_wake(responder->qp.engine, &responder->qp.req.sender);
}

static struct dc_responder *set_up(struct qp *target)
{
	struct dc_responder *responder = &target->target->responders[target->target->used++];
	struct qp *qp = &responder->qp;
	uint64_t seed = next_random(&target->engine->random) ^ target->engine->now;

	responder->target = target;
	qp->kind = QP_DC_RESPONDER;
	qp->srq_copy = (void *)responder->receive;
	qp->raise = raise_event;
	/* So that the tickets of an earlier target with this number are of no use. */
	qp->path_sum = (uint16_t)next_random(&seed);
	qp_init(target->engine, qp, qp_number(target));
	qp_give_resources(qp, responder->resources, DC_READ_DEPTH);
	return responder;
}

static void lend(struct dc_responder *responder, struct dc_caller caller)
{
	const struct qp *target = responder->target;
	struct qp *qp = &responder->qp;

	qp->who = target->who;
	qp->srq = target->srq;
	qp->recv_cq = target->recv_cq;
	qp->recv_flags = target->recv_flags;
	qp->attr = target->attr;
	qp->attr.max_dest_rd_atomic = DC_READ_DEPTH;
	qp->rights = target->rights;
	qp->pkey_index = target->pkey_index;
	qp->mtu_shift = target->mtu_shift;

	qp->route = caller.route;
	qp_use_link(qp, qp->engine->links[caller.route.link]);
	qp->dest_qp = caller.qpn;
	qp->resp.psn = (caller.psn + 1) & PSN_MASK;
	qp->resp.epoch = dc_place(qp);
	qp->path_sum++;
	qp->req.sender.run = send_accept;
	qp->state = IBV_QPS_RTS;
	responder->nonce = caller.nonce;
	responder->heir.qpn = 0;
	accept_caller(responder);
}

static void take_back(struct dc_responder *responder)
{
	struct qp *qp = &responder->qp;

	responder->target->resp.bytes += qp->resp.bytes;
	responder->target->resp.bytes_read += qp->resp.bytes_read;
	/* The receive that it was filling belongs to the SRQ, which goes on. */
	qp_enter_error(qp);
	qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE, NULL);
}

static struct dc_responder *find_lent(const struct qp *target, const struct dc_caller *caller)
{
	for_each_dc_responder(qp, target)
		if (qp->dest_qp == caller->qpn && dc_responder_of(qp)->nonce == caller->nonce &&
		    gid_equal(&qp->route.dgid, &caller->route.dgid))
			return dc_responder_of(qp);
	return NULL;
}

static struct dc_responder *find_free(struct qp *qp)
{
	struct dc_target *target = qp->target;

	for (uint32_t place = 0; place < target->used; place++)
		if (target->responders[place].qp.state == IBV_QPS_RESET)
			return &target->responders[place];
	return target->used < target->capacity ? set_up(qp) : NULL;
}

/* Returns a responder that is free now, or NULL if the caller has to wait for one. */
static struct dc_responder *make_room(struct qp *qp, const struct dc_caller *caller)
{
	struct dc_target *target = qp->target;
	struct dc_responder *responder = &target->responders[target->next_recalled];
	nanos now = qp->engine->now;

	target->next_recalled = (target->next_recalled + 1) % target->capacity;
	if (responder->recalls >= MIN_RECALLS && now - responder->recalled_at >= DC_ABANDONED) {
		explain("QP %#x: gives up on DC initiator %#x at %s, which answers no recall",
			qp_number(qp), responder->qp.dest_qp, gid_text(&responder->qp.route.dgid));
		take_back(responder);
		return qp_receives(qp) ? responder : NULL;
	}
	if (!responder->recalls++)
		responder->recalled_at = now;
	responder->heir = *caller;
	dc_recall(&responder->qp);
	return NULL;
}

static void connect_caller(struct qp *qp, const struct packet *packet,
			   const struct dc_caller *caller, uint64_t key)
{
	if (key != qp->target->key) {
		(void)drop(qp->engine->counters, COUNT_RESP_REMOTE_ACCESS,
			   "QP %#x: refuses DC initiator %#x: it has the wrong access key",
			   qp_number(qp), caller->qpn);
		store_relaxed(&qp->target->wrong_keys, qp->target->wrong_keys + 1);
		dc_answer(qp->engine, packet, DC_WRONG_KEY);
		return;
	}

	struct dc_responder *responder = find_lent(qp, caller);

	if (responder)
		accept_caller(responder);
	else if ((responder = find_free(qp)) || (responder = make_room(qp, caller)))
		lend(responder, *caller);
	else
		dc_answer(qp->engine, packet, DC_BUSY);
}

/* Without an heir, an initiator with more to do would take its responder again at once. */
static void pass_on(struct dc_responder *responder)
{
	take_back(responder);
	if (responder->heir.qpn && qp_receives(responder->target) &&
	    !find_lent(responder->target, &responder->heir))
		lend(responder, responder->heir);
}

static void take_control(struct qp *qp, const struct packet *packet,
			 const struct dc_control *control)
{
	struct dc_caller caller = { .route = dc_route_back(packet),
				    .qpn = packet->src_qp,
				    .nonce = control->nonce,
				    .psn = control->psn };

	if (control->word == DC_CONNECT) {
		connect_caller(qp, packet, &caller, control->key);
		return;
	}

	struct dc_responder *responder = find_lent(qp, &caller);

	if (responder && control->word == DC_DISCONNECT)
		pass_on(responder);
	else if (responder)
		responder->recalls = 0;
}

static void take_request(const struct qp *target, struct packet packet)
{
	struct qp *qp = dc_responder_for(target, &packet);

	/* Late copies from a connection that is over are no surprise, and so are only counted. */
	if (!qp || qp->state == IBV_QPS_ERR || qp->dest_qp != packet.src_qp ||
	    !is_from_peer(qp, &packet)) {
		count(target->engine->counters, COUNT_FOREIGN);
		return;
	}
	dc_responder_of(qp)->recalls = 0;
	reply_if_congested(qp, &packet);
	packet.opcode &= ~SERVICE_MASK;
	responder_receive(qp, &packet);
}

/* Why the QP takes no such packet, or NULL. */
static const char *objection(const struct engine *engine, const struct qp *qp,
			     const struct packet *packet)
{
	if (!qp || qp->kind != QP_DC_TARGET)
		return "there is no such DC target";
	if (!qp_receives(qp))
		return "the DC target is not in RTR";
	if (packet_traits(packet) & IS_DC_CONTROL && packet->route->link != LINK_SUBNET &&
	    packet->route->dlid != engine->port.lid)
		return "it is for another LID";
	return NULL;
}

void dc_target_receive(struct engine *engine, struct qp *qp, const struct packet *packet)
{
	bool is_control = packet_traits(packet) & IS_DC_CONTROL;
	struct dc_control control = is_control ? dc_control_of(packet) : (struct dc_control){ 0 };
	const char *why =
		is_control && !control.word ? "it is malformed" : objection(engine, qp, packet);

	/* Either end may go first. */
	if (why && (control.word > DC_CONNECT || (qp && qp->ended_by_program)))
		count(engine->counters, COUNT_FOREIGN);
	else if (why)
		(void)drop(engine->counters, COUNT_FOREIGN, "dropped %s for QP %#x: %s",
			   packet_name(packet), packet->dest_qp, why);
	else if (is_control)
		take_control(qp, packet, &control);
	else
		take_request(qp, *packet);
}
