/* Finds the QPs that are in trouble, and then looks for the cause on the way and at the peer. */
#include <stdio.h>

#include "abi/lab_state.h"
#include "cli/stat_words.h"
#include "cli/why/judges.h"
#include "cli/why/obstacles.h"
#include "engine/transitions.h"
#include "fabric/forward.h"

enum plight {
	PLIGHT_NONE,
	PLIGHT_EXPECTS, /* it has no request, but nothing moves, so it may wait for a message */
	PLIGHT_UNHEARD, /* its requests have completed, and yet the peer has had none of them */
	PLIGHT_FAILED,
	PLIGHT_WAITS, /* its oldest request has not moved */
};

/* One QP that is in trouble, and what is at its other end. Each pointer but the first may be NULL.
 */
struct case_file {
	struct verdict *verdict;
	enum plight plight;
	const struct end *self;
	const struct surveyed_host *host;
	const struct actor *owner;	    /* of the peer's number */
	const struct process_facts *former; /* or who was */
	const struct end *peer;
	char effect[2 * WORDS_SIZE]; /* a sentence */
};

static bool is_xrc(const struct qp_facts *qp)
{
	return qp->service == SERVICE_XRC;
}

static bool is_ready(const struct qp_facts *qp)
{
	return qp->state >= IBV_QPS_RTR && qp->state < IBV_QPS_SQE;
}

static bool goes_unheard(const struct end *self, const struct end *peer)
{
	const struct qp_facts *qp = self->now;

	if (qp->sq_psn == qp->first_sq_psn)
		return false;
	/* On UC nothing is acknowledged, so any sender may be talking to nobody. */
	if (qp->service == SERVICE_UC)
		return !peer || (peer->actor->still && peer->now->bytes_received < qp->bytes_sent &&
				 (!peer->now->bytes_received || peer->now->mtu != qp->mtu));
	return peer && peer->actor->still && is_ready(peer->now) && peer->now->dest_qp == qp->qpn &&
	       peer->now->rq_psn == peer->now->first_rq_psn && !peer->now->bytes_received &&
	       peer->now->first_rq_psn != qp->first_sq_psn;
}

static enum plight find_plight(const struct end *self, const struct end *peer)
{
	const struct qp_facts *now = self->now, *then = self->then;

	if (now->has_oldest)
		return then->has_oldest && then->send_mark == now->send_mark ? PLIGHT_WAITS
									     : PLIGHT_NONE;
	/* A program that gets on with its other QPs has dealt with the failure. */
	if (now->failure)
		return then->has_oldest || self->actor->still ? PLIGHT_FAILED : PLIGHT_NONE;
	if (!self->actor->still || !now->connected || !is_ready(now) || is_xrc(now))
		return PLIGHT_NONE;
	if (goes_unheard(self, peer))
		return PLIGHT_UNHEARD;
	return self->actor->doing == DOING_SLEEPS ? PLIGHT_NONE : PLIGHT_EXPECTS;
}

static void describe_effect(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;
	const char *request = REQUEST_TEXT(&qp->oldest), *self = QP(file->self);

	if (file->plight == PLIGHT_WAITS)
		snprintf(file->effect, sizeof(file->effect), "The %s on %s is waiting.", request,
			 self);
	else if (file->plight == PLIGHT_FAILED)
		snprintf(file->effect, sizeof(file->effect), "The %s on %s has failed with %s.",
			 request, self, status_name(qp->failure));
	else if (file->plight == PLIGHT_UNHEARD)
		snprintf(file->effect, sizeof(file->effect),
			 "What %s has sent is lost, with no error.", self);
	else
		snprintf(file->effect, sizeof(file->effect), "Nothing can come to %s, which %s.",
			 self, doing_words(file->self->actor->doing, false));
}

static struct party far_side(const struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;

	if (file->peer)
		return party_at(file->peer);
	return (struct party){ .host = file->host,
			       .actor = file->owner,
			       .former = file->former,
			       .address = has_peer(qp) ? &qp->route.dgid : NULL,
			       .qpn = qp->dest_qp };
}

enum side {
	NEAR,
	FAR,
};

static struct reason reason_for(struct case_file *file, enum cause cause, enum side culprit)
{
	struct party near = party_at(file->self), far = far_side(file);

	describe_effect(file);
	return (struct reason){ .cause = cause,
				.culprit = culprit == NEAR ? near : far,
				.peer = culprit == NEAR ? far : near,
				.waiter = file->self->actor,
				.urgent = file->plight > PLIGHT_EXPECTS };
}

/* Adds a reason with these sentences, and then the effect. It is true. */
#define blame(file, cause, side, format, ...)                                                   \
	(verdict_add((file)->verdict, reason_for(file, cause, side), format " %s", __VA_ARGS__, \
		     (file)->effect) != NULL)

static const char *loss_words(const struct end *end, char *text)
{
	snprintf(text, WORDS_SIZE, "%.300s %s, and has taken QP %#x with it.",
		 DEVICE(end->actor->host, end->now->device),
		 is_unplugged(end->actor->host, end->now->device) ? "is unplugged"
								  : "has failed, or was unplugged",
		 end->now->qpn);
	return text;
}

/* Each of these returns whether it has settled the case. */

static bool blames_crash(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;

	if (!lab || !file->host || file->owner || !load_relaxed(&lab->crashed[file->host->number]))
		return false;
	file->former = scene_find_former(file->verdict->scene, file->host, qp->awaited);
	return blame(file, CAUSE_GONE, FAR, "the host %s has crashed, and with it QP %#x%s%s.",
		     HOST(file->host), qp->dest_qp, file->former ? " of " : "",
		     file->former ? process_words(file->host, file->former, WORDS) : "");
}

static bool blames_way(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;
	struct way way = { .from = file->self->actor->host,
			   .to = file->host,
			   .from_device = qp->device,
			   .to_device = qp->device,
			   .route = &qp->route,
			   .back = file->peer && file->peer->now->connected &&
						   file->peer->now->dest_qp == qp->qpn
					   ? &file->peer->now->route
					   : NULL,
			   .from_qp = qp->qpn,
			   .to_qp = qp->dest_qp,
			   .payload = MIN(qp->oldest.length, qp->mtu),
			   .urgent = file->plight > PLIGHT_EXPECTS };
	bool is_near;

	if (file->peer)
		way.to_device = file->peer->now->device;
	else if (lab && !lab->infiniband && !link_is_local(qp->route.link))
		way.to_device = device_at(&qp->route.dgid);
	if (file->peer && file->peer->now->lost)
		return blame(file, CAUSE_UNPLUGGED, FAR, "%s That QP belongs to %s.",
			     loss_words(file->peer, WORDS), WHO(file->peer->actor));
	if (!file->owner && way.to && is_unplugged(way.to, way.to_device))
		return blame(file, CAUSE_UNPLUGGED, FAR, "%s is unplugged.",
			     DEVICE(way.to, way.to_device));

	const char *text = obstacle_on_way(&way, &is_near, WORDS);

	if (text && file->peer)
		return blame(file, CAUSE_CUT_OFF, is_near ? NEAR : FAR, "%s So %s is out of reach.",
			     text, QP(file->peer));
	return text && blame(file, CAUSE_CUT_OFF, is_near ? NEAR : FAR,
			     "%s So QP %#x at %s is out of reach.", text, qp->dest_qp,
			     gid_text(&qp->route.dgid));
}

static bool blames_process(struct case_file *file)
{
	enum cause cause;
	const char *text = obstacle_in_process(file->owner, &cause, WORDS);

	if (text)
		return blame(file, cause, FAR, "%s Its QP %#x does nothing meanwhile.", text,
			     file->self->now->dest_qp);
	if (file->peer && file->peer->now->held && file->peer->then && file->peer->then->held)
		return blame(file, CAUSE_HELD, FAR, "%s is held, until `urnic fault release`.",
			     QP(file->peer));
	return file->owner && file->owner->doing == DOING_UNKNOWN;
}

static bool blames_gpu(struct case_file *file, enum side side)
{
	const struct end *end = side == NEAR ? file->self : file->peer;

	return end && end->now->awaits_gpu && end->then && end->then->awaits_gpu &&
	       end->now->bytes_sent == end->then->bytes_sent && end->now->mark == end->then->mark &&
	       blame(file, CAUSE_GPU, side,
		     "%s waits for a copy to or from GPU memory. CUDA may hold that up behind a kernel that is running or being loaded.",
		     QP(end));
}

/* That is legal, and so no cause in itself. */
static bool is_looped(const struct case_file *file)
{
	return file->peer && file->peer->now == file->self->now;
}

static const char *loop_words(const struct case_file *file)
{
	return is_looped(file)
		       ? " That QP is connected to itself: unless that is meant, its dest_qp_num or its dgid is wrong."
		       : "";
}

static bool blames_receiver(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;
	const struct end *peer = file->peer;

	if (!qp->awaits_receive && qp->failure != IBV_WC_RNR_RETRY_EXC_ERR)
		return false;
	if (!file->host)
		return blame(file, CAUSE_NO_RECEIVE, FAR,
			     "QP %#x at %s has no receive posted; ask `urnic why` on that host.",
			     qp->dest_qp, gid_text(&qp->route.dgid));
	if (is_xrc(qp) && file->owner)
		return !file->owner->still ||
		       blame(file, CAUSE_NO_RECEIVE, FAR,
			     "%s has posted no receive to XRC SRQ %#x, and %s.", WHO(file->owner),
			     qp->awaited, doing_words(file->owner->doing, false));
	if (!peer || !is_ready(peer->now))
		return false;
	if (qp->failure)
		return blame(file, CAUSE_NO_RECEIVE, FAR, "%s had no receive posted in time.%s",
			     QP(peer), loop_words(file));
	/* If receives come and go, this QP has only had bad luck with them. */
	if (!peer->then || peer->then->recv_mark != peer->now->recv_mark)
		return true;
	return !peer->now->recv_used &&
	       blame(file, CAUSE_NO_RECEIVE, FAR, "%s has posted no receive %s QP %#x, and %s.%s",
		     WHO(peer->actor), peer->now->shared_receives ? "to the SRQ of" : "on",
		     peer->now->qpn, doing_words(peer->actor->doing, false), loop_words(file));
}

/* Whether the peer answers to this QP's number, whichever host it looks for that on. */
static bool is_answered(const struct case_file *file)
{
	return file->peer && file->peer->now->connected &&
	       file->peer->now->dest_qp == file->self->now->qpn;
}

/* Another QP takes this one for its peer, so that is the one which was meant. */
static bool blames_own_address(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;
	bool is_stuck_in_loop = is_looped(file) && file->plight > PLIGHT_EXPECTS;
	const struct end *suitor = is_answered(file) && !is_stuck_in_loop
					   ? NULL
					   : scene_find_suitor(file->verdict->scene, file->self);

	if (!suitor)
		return false;
	file->peer = suitor;
	if (is_stuck_in_loop && suitor->now->qpn != qp->dest_qp)
		return blame(
			file, CAUSE_QP_NUMBER, NEAR,
			"%s has the wrong dest_qp_num: it is connected to itself, but %s is connected to it.",
			QP(file->self), QP(suitor));
	if (suitor->now->qpn == qp->dest_qp && lab && lab->infiniband)
		return blame(
			file, CAUSE_GID, NEAR,
			"%s has the wrong dlid: it sends to LID %u, which is not that of its peer, %s.",
			QP(file->self), qp->route.dlid, QP(suitor));
	if (suitor->now->qpn == qp->dest_qp)
		return blame(file, CAUSE_GID, NEAR,
			     "%s has the wrong dgid: it sends to %s, but its peer, %s, is at %s.",
			     QP(file->self), gid_text(&qp->route.dgid), QP(suitor),
			     gid_text(&suitor->now->route.sgid));
	return blame(file, CAUSE_QP_NUMBER, NEAR,
		     "%s has the wrong dest_qp_num: it sends to QP %#x, but %s is connected to it.",
		     QP(file->self), qp->dest_qp, QP(suitor));
}

static bool blames_absence(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;

	if (lab && !file->host)
		return blame(file, CAUSE_GID, NEAR, "%s sends to %s, which is no host of this lab.",
			     QP(file->self), gid_text(&qp->route.dgid));
	if (!file->host || file->peer || (file->owner && is_xrc(qp)))
		return false;
	/* A server outlives its clients, and a process may close one connection of many. */
	if (file->plight < PLIGHT_WAITS && scene_is_server(file->verdict->scene, file->self->actor))
		return true;
	if (file->owner)
		return file->plight == PLIGHT_EXPECTS ||
		       blame(file, CAUSE_GONE, FAR,
			     "%s has no QP %#x: it has destroyed that, or the number is wrong.",
			     WHO(file->owner), qp->dest_qp);
	file->former = scene_find_former(file->verdict->scene, file->host, qp->awaited);
	if (file->former)
		return blame(file, CAUSE_GONE, FAR,
			     "%s has ended, or has closed the device, so its QP %#x is gone.",
			     process_words(file->host, file->former, WORDS), qp->dest_qp);
	return blame(
		file, CAUSE_GONE, FAR,
		"there is no QP %#x on %s: its process has ended, or the number or the GID is wrong.",
		qp->dest_qp, HOST(file->host));
}

static bool blames_peers_number(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now, *peer = file->peer->now;
	const struct end *third = scene_find_peer(file->verdict->scene, file->peer);

	if (peer->service != qp->service)
		return blame(file, CAUSE_QP_NUMBER, NEAR,
			     "%s is of the type %s, and is connected to %s, which is %s.",
			     QP(file->self), type_name(qp), QP(file->peer), type_name(peer));
	if (!peer->connected || peer->dest_qp == qp->qpn)
		return false;
	if (third && third->now->dest_qp == peer->qpn)
		return blame(file, CAUSE_QP_NUMBER, NEAR,
			     "%s has the wrong dest_qp_num: it sends to %s, whose peer is %s.",
			     QP(file->self), QP(file->peer), QP(third));
	return blame(
		file, CAUSE_QP_NUMBER, FAR,
		"%s has the wrong dest_qp_num: it expects QP %#x, and so drops what QP %#x sends.",
		QP(file->peer), peer->dest_qp, qp->qpn);
}

static const struct fabric_port *subnet_port_of(const struct end *end)
{
	return fabric_end_port(&lab_fabrics[end->now->device % lab->rails],
			       end->actor->host->number);
}

static uint16_t lid_of(const struct end *end)
{
	return lab ? load_relaxed(&subnet_port_of(end)->settings.lid)
		   : device_lid(end->now->device);
}

/* The rules are those of is_from_peer() in the engine, and of the choice of a link. */
static bool misses(const struct end *from, const struct end *to)
{
	const struct route *there = &from->now->route, *back = &to->now->route;

	if (there->flags & ROUTE_INFINIBAND)
		return lab ? !port_has_lid(subnet_port_of(to), there->dlid)
			   : there->dlid != lid_of(to);
	if (link_is_local(there->link) && link_is_local(back->link) &&
	    (!route_path_sum(there) || !route_path_sum(back)))
		return false;
	return !gid_equal(&there->dgid, &back->sgid);
}

static bool blames_gid(struct case_file *file, enum side side)
{
	const struct end *from = side == NEAR ? file->self : file->peer;
	const struct end *to = side == NEAR ? file->peer : file->self;
	const struct route *there = &from->now->route, *back = &to->now->route;

	if ((there->flags ^ back->flags) & ROUTE_INFINIBAND)
		return blame(file, CAUSE_GID, side, "only one of %s and %s is on InfiniBand.",
			     QP(from), QP(to));
	if (!misses(from, to))
		return there->flags & ~back->flags & ROUTE_V1 &&
		       !(there->flags & ROUTE_INFINIBAND) &&
		       blame(file, CAUSE_GID, side,
			     "the sgid_index of %s is for RoCE v1, and that of its peer, %s, for v2.",
			     QP(from), QP(to));
	if (there->flags & ROUTE_INFINIBAND)
		return blame(file, CAUSE_GID, side,
			     "%s has the wrong dlid: it sends to %u, but its peer, %s, is at %u.",
			     QP(from), there->dlid, QP(to), lid_of(to));
	return blame(
		file, CAUSE_GID, side,
		"%s has the wrong dgid: it sends to %s, but the sgid_index of its peer, %s, gives %s.",
		QP(from), gid_text(&there->dgid), QP(to), gid_text(&back->sgid));
}

static bool blames_pkey(struct case_file *file)
{
	uint16_t own = file->self->now->pkey, theirs = file->peer->now->pkey;

	return !pkey_matches(own, theirs) &&
	       blame(file, CAUSE_PKEY, FAR, "%s has the P_Key %#06x, and its peer has %#06x: %s.",
		     QP(file->peer), theirs, own,
		     pkey_matches(own | PKEY_FULL_MEMBER, theirs) ? "both are limited members"
								  : "they share no partition");
}

static bool blames_mtu(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now, *peer = file->peer->now;
	bool is_refused =
		qp->failure == IBV_WC_REM_INV_REQ_ERR || qp->failure == IBV_WC_BAD_RESP_ERR;
	bool fits = is_refused ? qp->oldest.length > MIN(qp->mtu, peer->mtu)
			       : file->plight == PLIGHT_UNHEARD && qp->service == SERVICE_UC;

	return fits && qp->mtu != peer->mtu &&
	       blame(file, CAUSE_MTU, FAR, "%s has a path_mtu of %u bytes, and its peer one of %u.",
		     QP(file->peer), peer->mtu, qp->mtu);
}

static bool blames_psn(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now, *peer = file->peer->now;
	bool is_unheard = file->plight == PLIGHT_UNHEARD;
	uint32_t first = is_unheard ? qp->first_sq_psn : qp->oldest.psn;

	if (qp->service != SERVICE_RC || (!is_unheard && ((peer->rq_psn - first) & PSN_MASK) <=
								 ((qp->sq_psn - first) & PSN_MASK)))
		return false;
	return blame(file, CAUSE_PSN, FAR, "%s expects PSN %#x, but its peer sends %#x. %s.",
		     QP(file->peer), peer->rq_psn, first,
		     peer->rq_psn == peer->first_rq_psn
			     ? "Its rq_psn must be the peer's sq_psn"
			     : "One of them may have been reset without the other");
}

static bool blames_state(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now, *peer = file->peer->now;

	/* If both have failed, neither has by the other's state. */
	if (is_ready(peer) || peer->state == IBV_QPS_SQE || (qp->failure && peer->failure) ||
	    !file->peer->then || file->peer->then->state != peer->state)
		return false;
	/* Either end may be the first to connect, and the first to disconnect. */
	if (file->plight == PLIGHT_EXPECTS && (peer->state != IBV_QPS_ERR || peer->ended))
		return false;
	return blame(file, CAUSE_STATE, FAR, "%s is in %s, and so drops what its peer sends%s.",
		     QP(file->peer), qp_state_name(peer->state),
		     peer->state != IBV_QPS_ERR ? ": it must reach RTR first"
		     : peer->ended		? ": its program has moved it there"
						: "");
}

static bool blames_disagreement(struct case_file *file)
{
	if (!file->peer || is_xrc(file->self->now))
		return false;
	if (file->plight == PLIGHT_EXPECTS)
		return is_answered(file) && blames_state(file);
	return blames_peers_number(file) ||
	       (file->peer->now->connected &&
		(blames_gid(file, NEAR) || blames_gid(file, FAR) || blames_pkey(file) ||
		 blames_mtu(file) || blames_psn(file))) ||
	       blames_state(file);
}

/* The peer has answered with a NAK. A SEND can only have met a bad receive; the rest name memory.
 */
static bool blames_refusal(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;
	bool is_send = strstr(REQUEST_TEXT(&qp->oldest), "SEND");

	if (!file->peer)
		return false;
	if (is_send && qp->failure == IBV_WC_REM_INV_REQ_ERR)
		return blame(
			file, CAUSE_REFUSED, FAR,
			"%s has refused a message, most likely because its receive was too short; --explain there says why.",
			QP(file->peer));
	if (is_send && qp->failure == IBV_WC_REM_OP_ERR)
		return blame(
			file, CAUSE_REFUSED, FAR,
			"%s could not store a message, most likely because its receive has a wrong lkey or address; --explain there says why.",
			QP(file->peer));
	return (qp->failure == IBV_WC_REM_ACCESS_ERR || qp->failure == IBV_WC_REM_INV_REQ_ERR) &&
	       blame(file, CAUSE_REFUSED, NEAR,
		     "%s has asked for what its peer, %s, does not allow: check the rkey, the address, the length and the access flags; --explain at the peer says which.",
		     QP(file->self), QP(file->peer));
}

/* Nothing that we can see explains it. */
static bool blames_nobody(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;

	if (file->plight == PLIGHT_FAILED)
		return blame(
			file, CAUSE_FAILED, NEAR,
			"QP %#x is in %s, and its program goes no further; --explain says why a request fails.%s%s%s",
			qp->qpn, qp_state_name(qp->state), file->peer ? " Its peer is " : "",
			file->peer ? QP(file->peer) : "", file->peer ? "." : "");
	/* Among many that share a link, one QP may have to wait long for its turn. */
	if (file->plight != PLIGHT_WAITS || !has_peer(qp) ||
	    !(file->self->actor->still || (file->owner && file->owner->still)))
		return false;
	return blame(file, CAUSE_NO_ANSWER, FAR, "QP %#x at %s does not answer%s. %s.", qp->dest_qp,
		     gid_text(&qp->route.dgid),
		     qp->never_times_out ? ", and with a timeout of 0 nothing is sent again" : "",
		     file->peer
			     ? "The two ends agree, so packets are lost or delayed on the way"
			     : "Ask `urnic why` on that host, and compare the two in `urnic stat`");
}

/* Whether the peer has refused the request, and so is there and reached. */
static bool was_answered(const struct qp_facts *qp)
{
	return qp->failure && qp->failure != IBV_WC_RETRY_EXC_ERR;
}

static bool find_cause(struct case_file *file)
{
	const struct qp_facts *qp = file->self->now;

	if (file->plight == PLIGHT_WAITS && qp->state == IBV_QPS_SQD &&
	    qp->oldest.psn == qp->sq_psn)
		return blame(file, CAUSE_STATE, NEAR,
			     "%s is in SQD, and sends nothing until it is back in RTS.",
			     QP(file->self));
	/* A request that sends nothing has no peer to wait for. */
	if (file->plight == PLIGHT_WAITS && wqe_is_local(&(struct send_wqe){ .op = qp->oldest.op }))
		return false;
	if (!was_answered(qp) && (blames_gpu(file, NEAR) || blames_gpu(file, FAR)))
		return true;
	if (!has_peer(qp))
		return blames_nobody(file);
	if (was_answered(qp))
		return blames_receiver(file) || (is_answered(file) && blames_mtu(file)) ||
		       blames_refusal(file) || blames_nobody(file);
	/* A QP that has sent nothing is not lost for a wrong address. Its peer's case shows that.
	 */
	if (file->plight == PLIGHT_EXPECTS && !is_answered(file) &&
	    scene_find_suitor(file->verdict->scene, file->self))
		return false;
	return (!is_xrc(qp) && blames_own_address(file)) || blames_crash(file) ||
	       blames_way(file) || blames_process(file) || blames_receiver(file) ||
	       blames_absence(file) || blames_disagreement(file) || blames_nobody(file);
}

/* What is wrong with the QP itself, whatever its peer does. Returns whether anything is. */
static bool judge_alone(struct verdict *verdict, const struct end *self, const struct end *peer)
{
	const struct qp_facts *now = self->now, *then = self->then;
	struct reason reason = { .culprit = party_at(self), .peer = party_at(peer) };

	if (now->lost) {
		reason.cause = CAUSE_UNPLUGGED;
		if (then->lost && self->actor->still)
			verdict_add(verdict, reason, "%s It is still open in %s, which %s.",
				    loss_words(self, WORDS), WHO(self->actor),
				    doing_words(self->actor->doing, false));
		return true;
	}
	if (now->held && then->held && now->send_mark == then->send_mark) {
		reason.cause = CAUSE_HELD;
		verdict_add(
			verdict, reason,
			"%s is held, until `urnic fault release`, with %u request%s in its send queue.",
			QP(self), now->send_used, plural(now->send_used));
		return true;
	}
	/* A program may gather entries for one doorbell, for as long as it is busy. */
	if (now->unrung && now->unrung == then->unrung && self->actor->still && !now->has_oldest &&
	    now->state == IBV_QPS_RTS) {
		reason.cause = CAUSE_NOT_RUNG;
		verdict_add(
			verdict, reason,
			"the send ring of %s holds %u %s written but never rung. Its doorbell record is still at %u, and must count the blocks of each entry.",
			QP(self), now->unrung,
			now->unrung == 1 ? "entry that was" : "entries that were",
			now->send_record);
		return true;
	}
	if (now->rung_too_early && then->rung_too_early && self->actor->still) {
		reason.cause = CAUSE_STATE;
		verdict_add(
			verdict, reason,
			"%s is in %s, and leaves the entries that were rung in its send ring until it reaches RTS.",
			QP(self), qp_state_name(now->state));
		return true;
	}
	if (now->all_unsignalled && then->all_unsignalled) {
		reason.cause = CAUSE_UNSIGNALLED;
		verdict_add(
			verdict, reason,
			"the send queue of %s is full of %u unsignalled request%s. Only the completion of a signalled one frees entries, so it can never post again.",
			QP(self), now->send_depth, plural(now->send_depth));
		return true;
	}
	return false;
}

void judge_qps(struct verdict *verdict)
{
	const struct scene *scene = verdict->scene;

	for (const struct end *self = scene->ends; self < scene->ends + scene->end_count; self++) {
		const struct qp_facts *qp = self->now;
		const struct end *peer = is_xrc(qp) ? NULL : scene_find_peer(scene, self);

		if (!self->then || judge_alone(verdict, self, peer))
			continue;

		struct case_file file = { .verdict = verdict,
					  .plight = find_plight(self, peer),
					  .self = self,
					  .peer = peer };

		if (has_peer(qp))
			file.host = scene_host_at(scene, self->actor->host, &qp->route);
		file.owner = scene_find_owner(scene, file.host, qp->awaited);
		if (file.plight != PLIGHT_NONE)
			find_cause(&file);
	}
}
