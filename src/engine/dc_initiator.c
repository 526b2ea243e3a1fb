/* Turns a requester from one DC target to the next. */
#include "engine/dc_initiator.h"

#include <inttypes.h>

#include "base/log.h"
#include "engine/addressing.h"
#include "engine/completer.h"
#include "engine/completion.h"
#include "engine/dc_control.h"
#include "engine/pacer.h"
#include "engine/reliability.h"

bool dc_stays(const struct qp *qp, const struct send_wqe *wqe)
{
	const struct dc_initiator *dc = qp->initiator;
	const struct dc_peer *peer = wq_dc_peer(&qp->sq, wqe);

	return dc->phase == DC_CONNECTED && !dc->recalled &&
	       qp->engine->now - dc->used_at < DC_LEASE &&
	       !memcmp(&dc->peer.route, &peer->route, sizeof(peer->route)) &&
	       dc->peer.qpn == peer->qpn && dc->peer.key == peer->key &&
	       dc_stream_bit(dc, dc->peer.stream) == dc_stream_bit(dc, peer->stream);
}

/* The congestion window stays, and so does what is known of loss. They are mostly our own link's.
 */
static void turn_to(struct qp *qp, const struct dc_peer *peer)
{
	struct dc_initiator *dc = qp->initiator;
	/* With the time, it differs from those of an earlier process that had this QP's number. */
	uint64_t seed = next_random(&qp->engine->random) ^ qp->engine->now;

	invariant(qp->req.next == qp->sq.tail && qp->req.done_psn == qp->req.sent_psn);
	dc_disconnect(qp);
	dc->peer = *peer;
	dc->nonce = (uint32_t)next_random(&seed);
	dc->phase = DC_CONNECTING;
	qp->dest_qp = peer->qpn & QPN_MASK;
	qp->route = peer->route;
	qp->route.link = dc_link(&peer->route);
	qp_use_link(qp, qp->engine->links[qp->route.link]);
}

enum ibv_wc_status dc_begin(struct qp *qp, const struct send_wqe *wqe)
{
	const struct dc_peer *peer = wq_dc_peer(&qp->sq, wqe);

	if (qp->initiator->failed & dc_stream_bit(qp->initiator, peer->stream))
		return IBV_WC_WR_FLUSH_ERR;
	if (peer->route.link >= LINK_MULTICAST || lid_is_multicast(peer->route.dlid))
		return refuse(IBV_WC_LOC_QP_OP_ERR,
			      "QP %#x: a DC request cannot go to the group %s", qp_number(qp),
			      gid_text(&peer->route.dgid));
	if (!dc_stays(qp, wqe))
		turn_to(qp, peer);
	if (peer->static_kbps != qp->req.pacer.static_kbps)
		pacer_set_static(qp, peer->static_kbps);
	qp->initiator->used_at = qp->engine->now;
	return IBV_WC_SUCCESS;
}

/* It takes a PSN, so that it is timed and repeated like a request. */
bool dc_connect(struct qp *qp)
{
	struct requester *req = &qp->req;
	struct dc_control connect = { .word = DC_CONNECT,
				      .nonce = qp->initiator->nonce,
				      .psn = req->psn,
				      .key = qp->initiator->peer.key };

	if (req->psn != req->done_psn)
		return true;
	if (!dc_send(qp, &req->sender, &connect))
		return false;
	req->retransmissions += req->psn != req->sent_psn;
	req->sent_psn = ++req->psn;
	req->path.unasked = false;
	congestion_track(qp);
	if (!timer_going(&req->timer))
		reliability_wait(qp);
	return true;
}

static bool is_idle(const struct qp *qp)
{
	return qp->sq.tail == qp->req.started;
}

static void take_answer(struct qp *qp, const struct dc_control *answer)
{
	struct dc_initiator *dc = qp->initiator;

	if (answer->word == DC_ACCEPT) {
		dc->phase = DC_CONNECTED;
		qp->path_sum = (uint16_t)(answer->ticket >> 8);
		qp->epoch = (uint8_t)answer->ticket;
		completer_connected(qp);
	} else if (answer->word == DC_BUSY) {
		completer_wait_for_peer(qp);
	} else {
		explain("QP %#x: request %#" PRIx64
			" refused by DC target %#x: its access key is not %#" PRIx64,
			qp_number(qp), qp_wqe(qp, qp->sq.tail)->wr_id, qp->dest_qp, dc->peer.key);
		count(qp->engine->counters, COUNT_REQ_REMOTE_ACCESS);
		dc->phase = DC_UNCONNECTED;
		fail_send(qp, IBV_WC_REM_ACCESS_ERR);
	}
}

static bool is_current(const struct qp *qp, const struct packet *packet,
		       const struct dc_control *control)
{
	return qp && qp->kind == QP_DC_INITIATOR && qp->initiator->phase != DC_UNCONNECTED &&
	       qp->initiator->nonce == control->nonce && qp->dest_qp == packet->src_qp &&
	       gid_equal(&packet->route->sgid, &qp->route.dgid);
}

static void take_control(struct engine *engine, struct qp *qp, const struct packet *packet)
{
	struct dc_control control = dc_control_of(packet);

	if (!control.word) {
		(void)drop(engine->counters, COUNT_RCV_ERRORS, "dropped %s: it is malformed",
			   packet_name(packet));
	} else if (!is_current(qp, packet, &control)) {
		/* The target has a responder for a connection that is over. */
		if (control.word == DC_ACCEPT || control.word == DC_RECALL)
			dc_answer(engine, packet, DC_DISCONNECT);
	} else if (control.word == DC_RECALL) {
		qp->initiator->recalled = true;
		if (!is_idle(qp))
			dc_answer(engine, packet, DC_FINISHING);
	} else if (qp->initiator->phase == DC_CONNECTING) {
		take_answer(qp, &control);
	}
}

static void take_response(struct engine *engine, struct qp *qp, struct packet packet)
{
	/* Late answers to an earlier connection are no surprise, and so are only counted. */
	if (!qp || qp->kind != QP_DC_INITIATOR || qp->initiator->phase != DC_CONNECTED ||
	    packet_ticket(&packet) != dc_ticket(qp->path_sum, qp->epoch) ||
	    packet.src_qp != qp->dest_qp || !is_from_peer(qp, &packet)) {
		count(engine->counters, COUNT_FOREIGN);
		return;
	}
	packet.opcode &= ~SERVICE_MASK;
	completer_receive(qp, &packet);
}

void dc_initiator_receive(struct engine *engine, struct qp *qp, const struct packet *packet)
{
	if (packet_traits(packet) & IS_DC_CONTROL)
		take_control(engine, qp, packet);
	else
		take_response(engine, qp, *packet);
	if (qp && qp->kind == QP_DC_INITIATOR && qp->initiator->recalled && is_idle(qp))
		dc_disconnect(qp);
}
