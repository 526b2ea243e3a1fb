/* The responder's sending side. */
#include "engine/replies.h"

#include "base/allowances.h"
#include "engine/completion.h"
#include "engine/gate/gate.h"
#include "engine/late_acks.h"
#include "engine/pacer.h"
#include "engine/pending.h"
#include "engine/reference.h"
#include "engine/reliability.h"
#include "engine/run.h"
#include "engine/transmit.h"

/* The least time between two congestion notifications of one QP. */
#define CNP_INTERVAL (50 * MICROSECOND)

/* Indexed by IS_FIRST and IS_LAST as the low and the high bit. */
static const uint8_t read_ops[] = { OP_READ_RESPONSE_MIDDLE, OP_READ_RESPONSE_FIRST,
				    OP_READ_RESPONSE_LAST, OP_READ_RESPONSE_ONLY };

void reply_queue(struct qp *qp, const struct reply *reply)
{
	struct responder *resp = &qp->resp;

	if (resp->reply_count == qp->resource_count)
		return;
	*reply_at(qp, resp->reply_count++) = *reply;
	sender_wake(qp->engine, &resp->sender);
}

void reply_nak(struct qp *qp, uint8_t syndrome, uint32_t psn)
{
	qp->resp.ack_due = true;
	qp->resp.ack_syndrome = syndrome;
	qp->resp.ack_psn = psn;
	sender_wake(qp->engine, &qp->resp.sender);
}

void reply_ack(struct qp *qp)
{
	reply_nak(qp, AETH_ACK_NO_CREDITS, qp->resp.psn - 1);
}

void reply_stop_holding(struct qp *qp)
{
	if (!qp->late.owed || qp->resp.ack_due)
		return;
	/* A NAK that has left since says as much, and no ACK may follow it. */
	if (qp->resp.nak_sent)
		late_ack_sent(qp);
	else
		reply_ack(qp);
}

void reply_held_too_long(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, late.timer);

	late_ack_missed(qp);
	reply_stop_holding(qp);
}

void reply_congestion(struct qp *qp)
{
	struct packet packet = qp_packet(qp, 0, 0);
	struct tx_buffer buffer;

	if (qp->engine->now - qp->resp.notified_at < CNP_INTERVAL)
		return;
	packet.opcode = OPCODE_CNP;
	packet.becn = true;
	packet.migrated = false;
	packet.length = CNP_PAYLOAD_SIZE;
	link_reserve(qp->link, &packet, &buffer);
	if (!buffer.payload)
		return;
	memset(buffer.payload, 0, CNP_PAYLOAD_SIZE);
	engine_commit(qp->engine, qp->link, &packet);
	count(qp->engine->counters, COUNT_CNP_SENT);
	qp->resp.notified_at = qp->engine->now;
}

static struct packet response(const struct qp *qp, uint8_t opcode, uint32_t psn, uint32_t msn)
{
	struct packet packet = qp_packet(qp, opcode, psn);

	packet.epoch = qp->resp.epoch;
	packet.syndrome = AETH_ACK_NO_CREDITS;
	packet.msn = msn & PSN_MASK;
	return packet;
}

/* The region went away after the request was accepted. */
static COLD void abandon_read(struct qp *qp, const struct reply *reply)
{
	count(qp->engine->counters, COUNT_RESP_REMOTE_ACCESS);
	qp->resp.reply_count = 0;
	reply_nak(qp, NAK_REMOTE_ACCESS, reply->psn);
	if (qp->state != IBV_QPS_ERR)
		qp->raise(qp, IBV_EVENT_QP_ACCESS_ERR);
	qp_enter_error(qp);
}

void reply_defer_answer(struct qp *qp)
{
	qp->resp.owes_answer = true;
	qp->resp.message_end = qp->resp.psn;
	qp_close_fast_paths(qp);
}

/* The peer now knows that its message was executed, so the program's answer to it may leave. */
static void release_answer(struct qp *qp)
{
	qp->resp.owes_answer = false;
	sender_wake(qp->engine, &qp->req.sender);
}

/* So many more bytes of the reply have left, in so many PSNs. */
static void move_on(struct qp *qp, struct reply *reply, uint32_t length, uint32_t packets)
{
	qp->resp.bytes_read += length;
	reply->sent += packets;
	reply->va += length;
	reply->length -= length;
	reply->psn += packets;
}

static void send_run(struct qp *qp, struct reply *reply)
{
	struct access rest = { &qp->who, .right = IBV_ACCESS_REMOTE_READ, reply->rkey, reply->va,
			       reply->length };
	uint32_t packets = run_send(qp, rest, qp_packets(qp, reply->length) - 1);

	move_on(qp, reply, packets << qp->mtu_shift, packets);
}

/*
 * The requester will ask again for this READ and all that follows it. The NAK takes the place that
 * was reserved for the response, so that no later answer can replace it.
 */
static COLD void ask_for_repeat(struct qp *qp, const struct reply *reply)
{
	struct packet nak = response(qp, OP_ACK, reply->psn, reply->msn);
	struct tx_buffer buffer;

	pending_mark(&nak);
	link_reserve(qp->link, &nak, &buffer);
	if (buffer.payload)
		engine_commit(qp->engine, qp->link, &nak);
}

/*
 * A repeat may outlast its region, if the first try has completed meanwhile. That must not break
 * the connection. On shared memory we ask for one more, which only a requester that still waits
 * will send.
 */
static COLD void fail_read(struct qp *qp, const struct reply *reply)
{
	struct responder *resp = &qp->resp;

	if (key_pending()) {
		ask_for_repeat(qp, reply);
		resp->reply_count = 0;
		return;
	}
	if (!reply->repeated || (resp->has_doubted && resp->doubted_psn == reply->psn)) {
		abandon_read(qp, reply);
		return;
	}
	if (!reliability_has_strays(qp)) {
		resp->has_doubted = true;
		resp->doubted_psn = reply->psn;
		ask_for_repeat(qp, reply);
	}
	resp->first_reply++;
	resp->reply_count--;
}

static bool send_reply(struct qp *qp, struct reply *reply)
{
	static const uint8_t zeros[UCX_FENCE_LENGTH];
	struct responder *resp = &qp->resp;
	struct packet packet = response(qp, OP_ATOMIC_ACK, reply->psn, reply->msn);
	uint32_t segment =
		unlikely(qp->req.pacer.paces_replies) ? qp_mtu(qp) : qp_segment(qp, qp->link);
	uint32_t length = MIN(reply->length, segment);

	if (unlikely(reply->by_reference))
		length = reference_response(qp, reply, &packet) ?: length;

	bool last = length == reply->length;
	struct access access = { &qp->who,    "READ",	 IBV_ACCESS_REMOTE_READ,
				 reply->rkey, reply->va, length };
	struct tx_buffer buffer;

	if (!reply->atomic)
		packet.opcode = qp_service(qp) | read_ops[(reply->sent ? 0 : 1) | last << 1];
	packet.length = length;
	packet.swap_add = reply->va;
	if (unlikely(qp->has_referred) && length && !packet.by_reference &&
	    !reference_lets_read(qp, reply))
		return false;
	if (!sender_reserve(&resp->sender, qp->link, &packet, &buffer))
		return false;
	if (unlikely(reply->zeros)) {
		guard_copy_crc(buffer.payload, zeros, sizeof(zeros), buffer.mode, buffer.crc);
	} else if (length && !packet.by_reference &&
		   unlikely(qp->gated ? !gate_read_reply(qp, &access, &buffer)
				      : !key_read(&access, buffer.payload, buffer.mode,
						  buffer.crc))) {
		fail_read(qp, reply);
		return true;
	}
	engine_commit(qp->engine, qp->link, &packet);

	if (unlikely(qp->req.pacer.paces_replies))
		pacer_charge(qp, qp->req.pacer.responses,
			     length + opcodes[packet.opcode].header_size);
	if (unlikely(resp->owes_answer) &&
	    ((reply->psn - resp->message_end) & PSN_MASK) < PSN_WINDOW)
		release_answer(qp);
	move_on(qp, reply, length, qp_packets(qp, length));
	if (run_may_follow(qp, &packet))
		send_run(qp, reply);
	if (last) {
		resp->first_reply++;
		resp->reply_count--;
	}
	return true;
}

/* The second packet of a pair. Returns false if the link is full. */
static bool send_second(struct qp *qp, const struct packet *ack)
{
	struct tx_buffer buffer;

	link_reserve(qp->link, ack, &buffer);
	if (buffer.payload)
		engine_commit(qp->engine, qp->link, ack);
	return buffer.payload;
}

void reply_behind_answer(struct qp *qp)
{
	struct packet ack = response(qp, OP_ACK, qp->resp.psn - 1, qp->resp.msn);

	ack.paired = ack.ack_request = true;
	late_ack_mark(qp, &ack);
	if (send_second(qp, &ack))
		late_ack_sent(qp);
}

static bool send_ack(struct qp *qp)
{
	struct responder *resp = &qp->resp;
	struct packet packet = response(qp, OP_ACK, resp->ack_psn, resp->msn);
	struct tx_buffer buffer;

	packet.syndrome = resp->ack_syndrome;
	if (unlikely(packet.syndrome == NAK_PENDING))
		pending_mark(&packet);

	bool twice = late_ack_mark(qp, &packet);

	if (!sender_reserve(&resp->sender, qp->link, &packet, &buffer)) {
		reply_defer_answer(qp);
		return false;
	}
	engine_commit(qp->engine, qp->link, &packet);
	if (unlikely(twice))
		send_second(qp, &packet);
	late_ack_sent(qp);
	resp->ack_due = false;
	return true;
}

/*
 * What is due has to wait for the GPU. A stream may never end, so the peer hears of what has landed
 * so far. Returns false if the link is full.
 */
static COLD bool report_progress(struct qp *qp)
{
	struct responder *resp = &qp->resp;
	struct tx_buffer buffer;
	uint32_t end, msn;

	if (!gate_has_progress(qp, &end, &msn))
		return true;

	struct packet ack = response(qp, OP_ACK, end - 1, msn);

	if (!sender_reserve(&resp->sender, qp->link, &ack, &buffer)) {
		reply_defer_answer(qp);
		return false;
	}
	engine_commit(qp->engine, qp->link, &ack);
	gate_note_progress(qp);
	if (resp->owes_answer && ((end - resp->message_end) & PSN_MASK) < PSN_WINDOW)
		release_answer(qp);
	return true;
}

bool replies_run(struct sender *sender)
{
	struct qp *qp = container_of(sender, struct qp, resp.sender);
	struct responder *resp = &qp->resp;

	if (unlikely(qp->gated) && !gate_lets_replies(qp)) {
		if (resp->ack_due && !qp_is_held(qp))
			reply_defer_answer(qp);
		return true;
	}
	for (int turn = 0; resp->reply_count; turn++) {
		if (turn == PACKETS_PER_TURN) {
			sender_wake(qp->engine, sender);
			return true;
		}
		if (unlikely(qp->req.pacer.paces_replies) &&
		    !pacer_allows(qp, qp->req.pacer.responses))
			return true;
		if (unlikely(qp->gated)) {
			/* First, so that the READ gets its place on the bus ahead of later WRITEs.
			 */
			bool has_bytes = gate_has_reply(qp);

			if (!gate_has_landed(qp, reply_at(qp, 0)->psn))
				return report_progress(qp);
			if (!has_bytes)
				return true;
		}
		if (!send_reply(qp, reply_at(qp, 0)))
			return false;
	}
	if (unlikely(qp->gated) && resp->ack_due && !gate_has_landed(qp, resp->ack_psn))
		return report_progress(qp);
	if (resp->ack_due && !send_ack(qp))
		return false;
	if (unlikely(resp->owes_answer))
		release_answer(qp);
	return true;
}
