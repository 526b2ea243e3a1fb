/* Takes a request through the responder's steps: PSN, sequence, rights, length, and execution. */
#include "engine/responder.h"

#include <inttypes.h>

#include "base/allowances.h"
#include "base/log.h"
#include "engine/atomic.h"
#include "engine/completion.h"
#include "engine/fast_path.h"
#include "engine/gate/gate.h"
#include "engine/late_acks.h"
#include "engine/pending.h"
#include "engine/reference.h"
#include "engine/reliability.h"
#include "engine/replies.h"
#include "engine/tag_matching.h"
#include "engine/tracing.h"
#include "memory/mw.h"

/* What became of a request: 0 if executed, or the syndrome of its NAK. */
#define EXECUTED 0

#define invalid(qp, packet, format, ...)                                          \
	refuse(NAK_INVALID_REQUEST, "QP %#x: %s refused: " format, qp_number(qp), \
	       packet_name(packet), ##__VA_ARGS__)

static uint8_t check_sequence(const struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);

	if (unlikely(!traits))
		return invalid(qp, packet, "opcode %#x is not supported", packet->opcode);
	if (likely(traits & IS_FIRST ? !qp->resp.message : traits & qp->resp.message))
		return EXECUTED;
	return invalid(qp, packet, "it does not follow from the packet before it");
}

static uint8_t check_enabled(const struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);
	unsigned int allowed = qp->rights;

	if (traits & (IS_WRITE | IS_ATOMIC_WRITE) && unlikely(!(allowed & IBV_ACCESS_REMOTE_WRITE)))
		return invalid(qp, packet, "qp_access_flags lacks IBV_ACCESS_REMOTE_WRITE");
	if (traits & IS_READ && unlikely(!(allowed & IBV_ACCESS_REMOTE_READ)))
		return invalid(qp, packet, "qp_access_flags lacks IBV_ACCESS_REMOTE_READ");
	if (traits & IS_ATOMIC && unlikely(!(allowed & IBV_ACCESS_REMOTE_ATOMIC)))
		return invalid(qp, packet, "qp_access_flags lacks IBV_ACCESS_REMOTE_ATOMIC");
	if (traits & (IS_READ | IS_ATOMIC) &&
	    unlikely(qp->resp.reply_count >= qp->attr.max_dest_rd_atomic))
		return invalid(qp, packet, "it exceeds the max_dest_rd_atomic of %u",
			       qp->attr.max_dest_rd_atomic);
	return EXECUTED;
}

static uint8_t check_length(const struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);
	uint32_t mtu = qp_mtu(qp);
	bool last = traits & IS_LAST;

	if (traits & HAS_RETH && unlikely(packet->dma_length > MAX_MESSAGE) && !(traits & IS_FLUSH))
		return invalid(qp, packet, "%u bytes exceed 2 GiB", packet->dma_length);
	if (!packet->mtu_shift) {
		if (likely(last ? packet->length <= mtu : packet->length == mtu))
			return EXECUTED;
		return invalid(qp, packet, "%u bytes do not fit the path MTU of %u", packet->length,
			       mtu);
	}

	uint32_t their_mtu = 1U << packet->mtu_shift;

	/* Refuses what would have been refused, had the packet been cut at the sender's MTU. */
	if (likely(their_mtu == mtu) ||
	    (last &&
	     (traits & IS_READ ? packet->dma_length : packet->length) <= MIN(mtu, their_mtu)))
		return EXECUTED;
	return invalid(qp, packet, "the sender's path MTU is %u, and ours is %u", their_mtu, mtu);
}

static uint8_t not_ready(struct qp *qp, const struct packet *packet)
{
	count(qp->engine->counters, COUNT_OUT_OF_BUFFER);
	trace_no_receive(qp, packet);
	return refuse(AETH_RNR_NAK | qp->attr.min_rnr_timer,
		      "QP %#x: %s refused: no receive is posted", qp_number(qp),
		      packet_name(packet));
}

/* For an access that has not been made. */
static uint8_t access_nak(void)
{
	return key_pending() ? NAK_PENDING : NAK_REMOTE_ACCESS;
}

static void deliver(struct qp *qp, const struct packet *packet, enum ibv_wc_opcode opcode)
{
	unsigned int traits = packet_traits(packet);
	struct cqe cqe = recv_completion(qp, opcode, qp->resp.offset, packet->route ?: &qp->route);

	cqe.solicited = packet->solicited;
	if (traits & HAS_IMM) {
		cqe.wc.wc_flags |= IBV_WC_WITH_IMM;
		cqe.wc.imm_data = htobe32(packet->imm);
	} else if (traits & HAS_IETH) {
		cqe.wc.wc_flags |= IBV_WC_WITH_INV;
		cqe.wc.invalidated_rkey = packet->imm;
	}
	if (likely(!qp->gated) || (gate_hold_state(qp) != RELEASING && !gate_is_landing(qp)))
		reliability_confirm(qp);
	if (packet->route)
		late_ack_confirm(qp, packet);
	complete_recv(qp, &cqe);
}

static enum copy_mode mode_for(const struct packet *packet)
{
	return scatter_mode(packet, packet_traits(packet) & IS_LAST);
}

/* A receive that fails takes its QP with it, and its completion stands in for the event. */
static uint8_t spoil_recv(struct qp *qp, enum ibv_wc_status status, uint8_t syndrome)
{
	fail_recv(qp, status);
	qp_enter_error(qp);
	return syndrome;
}

/* Such a packet is never a message's last, so it completes nothing. */
static NOINLINE uint8_t fetch_send(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	struct accessor by = recv_accessor(qp);
	struct sge_list list = { &by, "receive", resp->recv->sge, resp->recv->num_sge };

	if (!recv_has_space(qp, resp->offset, packet->length) ||
	    !reference_scatter(qp, &list, resp->offset, packet->length))
		return NAK_SEND_BY_VALUE;
	resp->offset += packet->length;
	return EXECUTED;
}

static inline __attribute__((always_inline)) uint8_t execute_send(struct qp *qp,
								  const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	unsigned int traits = packet_traits(packet);

	if (unlikely(!take_recv(qp)))
		return not_ready(qp, packet);
	if (unlikely(packet->by_reference))
		return fetch_send(qp, packet);

	enum ibv_wc_status status =
		fill_recv(qp, resp->offset, packet->payload, packet->length, mode_for(packet));
	if (unlikely(status == IBV_WC_LOC_PROT_ERR) && key_pending())
		return NAK_PENDING;
	if (unlikely(status))
		return spoil_recv(qp, status,
				  status == IBV_WC_LOC_LEN_ERR ? NAK_INVALID_REQUEST
							       : NAK_REMOTE_OPERATION);
	/* The message has arrived, so a bad key is the receiver's problem alone. */
	if (unlikely(traits & HAS_IETH) && !key_invalidate(&qp->who, packet->imm))
		return spoil_recv(qp, IBV_WC_MW_BIND_ERR, EXECUTED);

	resp->offset += packet->length;
	if (traits & IS_LAST)
		deliver(qp, packet, IBV_WC_RECV);
	return EXECUTED;
}

/* The header must be at hand, so a first packet cannot come by reference. */
static NOINLINE uint8_t execute_tagged(struct qp *qp, const struct packet *packet)
{
	struct packet rest = *packet;

	if (packet->by_reference)
		return NAK_SEND_BY_VALUE;

	enum tag_outcome outcome = qp->resp.recv && qp->resp.matched_psn == packet->psn + 1
					   ? tags_resume(qp, &rest)
					   : tags_begin(qp, &rest);

	if (outcome == TAG_NOT_READY)
		return not_ready(qp, packet);
	if (outcome == TAG_RECEIVE) {
		uint8_t syndrome = execute_send(qp, &rest);

		qp->resp.matched_psn = syndrome == NAK_PENDING ? packet->psn + 1 : 0;
		return syndrome;
	}
	return qp->state == IBV_QPS_ERR ? NAK_REMOTE_OPERATION : EXECUTED;
}

static bool write_payload(struct qp *qp, const struct access *access, const struct packet *packet)
{
	if (unlikely(qp->gated))
		return gate_write(qp, access, packet->payload, mode_for(packet));
	return key_write(access, packet->payload, mode_for(packet));
}

static uint8_t execute_write(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	unsigned int traits = packet_traits(packet);

	if (traits & IS_FIRST) {
		resp->va = packet->va;
		resp->rkey = packet->rkey;
		resp->write_length = packet->dma_length;
	}

	uint32_t left = resp->write_length - resp->offset;
	struct access access = {
		&qp->who, "WRITE", IBV_ACCESS_REMOTE_WRITE, resp->rkey, resp->va + resp->offset,
		left
	};

	if (unlikely(traits & IS_LAST ? packet->length != left : packet->length >= left))
		return invalid(qp, packet, "the packets do not add up to the %u bytes announced",
			       resp->write_length);
	if (traits & HAS_IMM && unlikely(!take_recv(qp)))
		return not_ready(qp, packet);
	/* The whole range is checked first, so that a refused WRITE changes nothing. */
	if ((traits & (IS_FIRST | IS_LAST)) == IS_FIRST && !key_check(&access))
		return access_nak();

	access.length = packet->length;
	if (unlikely(packet->by_reference)) {
		if (!reference_write(qp, &access))
			return NAK_SEND_BY_VALUE;
	} else if (packet->length && unlikely(!write_payload(qp, &access, packet))) {
		if (traits & HAS_IMM && qp_is_reliable(qp) && !key_pending())
			return spoil_recv(qp, IBV_WC_LOC_ACCESS_ERR, NAK_REMOTE_ACCESS);
		return access_nak();
	}

	resp->offset += packet->length;
	if (traits & IS_LAST)
		count(qp->engine->counters, COUNT_RX_WRITE);
	if (traits & HAS_IMM)
		deliver(qp, packet, IBV_WC_RECV_RDMA_WITH_IMM);
	else
		qp->engine->one_sided++;
	return EXECUTED;
}

static bool allows_ucx_fence(const struct qp *qp, const struct packet *packet)
{
	return unlikely(packet->rkey == UCX_FENCE_RKEY) && ALLOW_RACES && !packet->va &&
	       packet->dma_length == UCX_FENCE_LENGTH &&
	       !mistake(true,
			"QP %#x: UCX READs rkey %#x for a fence, unless it has UCX_FENCE_MODE=weak",
			qp_number(qp), UCX_FENCE_RKEY);
}

static bool key_refuses_read(const struct qp *qp, const struct packet *packet)
{
	struct access access = { .by = &qp->who,
				 .what = "READ",
				 .right = IBV_ACCESS_REMOTE_READ,
				 .key = packet->rkey,
				 .iova = packet->va,
				 .length = packet->dma_length };

	return access.length && !key_check(&access) && !key_pending();
}

static uint8_t execute_read(struct qp *qp, const struct packet *packet, bool repeated)
{
	struct reply reply = { .va = packet->va,
			       .rkey = packet->rkey,
			       .length = packet->dma_length,
			       .psn = packet->psn,
			       .msn = qp->resp.msn + !repeated,
			       .repeated = repeated,
			       .by_reference = packet->by_reference,
			       .zeros = allows_ucx_fence(qp, packet) };

	if (unlikely(packet->length))
		return invalid(qp, packet, "it carries a payload");
	/* A repeat is judged when its response is due: see fail_read(). */
	if (!reply.zeros && (!repeated || reliability_has_strays(qp)) &&
	    key_refuses_read(qp, packet))
		return NAK_REMOTE_ACCESS;
	if (unlikely(qp->gated) && !qp->resp.reply_count && !repeated)
		gate_note_read(qp);
	reply_queue(qp, &reply);
	count(qp->engine->counters, COUNT_RX_READ);
	qp->engine->one_sided++;
	return EXECUTED;
}

/* A repeat of the request gets the same answer, and is not executed again. */
static void answer_once(struct qp *qp, const struct reply *reply)
{
	*saved_at(qp, 0) = (struct saved_atomic){ reply->va, reply->psn, true };
	qp->resp.next_saved++;
	reply_queue(qp, reply);
}

/* Its answer says that the earlier WRITEs are visible, or are persistent. */
static COLD uint8_t execute_flush(struct qp *qp, const struct packet *packet)
{
	uint32_t feth = packet->feth & FETH_DEFINED_BITS;
	uint32_t rights = (feth & FETH_GLOBAL ? RIGHT_FLUSH_GLOBAL : 0) |
			  (feth & FETH_PERSISTENT ? RIGHT_FLUSH_PERSISTENT : 0);
	struct access access = {
		&qp->who, "FLUSH", 0, packet->rkey, packet->va, packet->dma_length
	};

	if (qp->resp.reply_count == qp->resource_count)
		return invalid(qp, packet, "too many requests await a response");
	if (packet->length || !rights || feth & ~(FETH_PLACEMENTS | FETH_WHOLE_REGION))
		return refuse(
			NAK_INVALID_REQUEST,
			"QP %#x: FLUSH refused: it has a payload, or its FETH of %#x means nothing",
			qp_number(qp), feth);
	if (rights & ~qp->rights)
		return refuse(NAK_INVALID_REQUEST,
			      "QP %#x: FLUSH refused: qp_access_flags lacks IBV_ACCESS_FLUSH_%s",
			      qp_number(qp),
			      rights & ~qp->rights & RIGHT_FLUSH_GLOBAL ? "GLOBAL" : "PERSISTENT");
	for (; rights; rights &= rights - 1) {
		access.right = rights & -rights;
		if (!key_flush(access, feth & FETH_WHOLE_REGION, &qp->resp.flush_ticket))
			return access_nak();
	}
	answer_once(qp, &(struct reply){ .psn = packet->psn, .msn = qp->resp.msn + 1 });
	return EXECUTED;
}

static uint8_t execute_atomic(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	bool is_write = packet->opcode == OP_ATOMIC_WRITE;
	struct access access = { &qp->who,
				 "atomic",
				 is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC,
				 packet->rkey,
				 0,
				 ATOMIC_SIZE };
	struct reply reply = { .psn = packet->psn, .msn = resp->msn + 1, .atomic = !is_write };

	if (unlikely(!atomic_range(packet, &access)))
		return invalid(qp, packet, "%#" PRIx64 " is not %u bytes, aligned to %u",
			       packet->va, (unsigned int)access.length,
			       (unsigned int)access.length);
	if (unlikely(resp->reply_count == qp->resource_count))
		return invalid(qp, packet, "too many requests await a response");
	if (unlikely(qp->gated) ? !gate_update(qp, &access, atomic_result, packet, &reply.va)
				: !key_update(&access, atomic_result, packet, &reply.va))
		return access_nak();

	answer_once(qp, &reply);
	count(qp->engine->counters, COUNT_RX_ATOMIC);
	qp->engine->one_sided++;
	return EXECUTED;
}

static uint8_t execute(struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);

	if (unlikely(qp->gated) && traits & IS_FIRST) {
		uint8_t syndrome = gate_begin_request(qp, packet);

		if (syndrome)
			return syndrome;
	}
	if (traits & IS_READ)
		return execute_read(qp, packet, false);
	/* Earlier READs should see memory as it was, unless the link is too full to take them. */
	if (qp->resp.reply_count && !reply_at(qp, 0)->atomic) {
		replies_run(&qp->resp.sender);
		if (unlikely(qp->state == IBV_QPS_ERR))
			return NAK_SEQUENCE;
	}
	if (traits & IS_SEND)
		return qp_matches_tags(qp) && traits & IS_FIRST ? execute_tagged(qp, packet)
								: execute_send(qp, packet);
	if (traits & IS_WRITE)
		return execute_write(qp, packet);
	return traits & IS_FLUSH ? execute_flush(qp, packet) : execute_atomic(qp, packet);
}

static void end_message(struct responder *resp)
{
	resp->message = 0;
	resp->offset = 0;
}

static COLD void reject(struct qp *qp, const struct packet *packet, uint8_t syndrome)
{
	if (syndrome == NAK_REMOTE_ACCESS)
		count(qp->engine->counters, COUNT_RESP_REMOTE_ACCESS);
	if (qp->kind == QP_UC) {
		end_message(&qp->resp);
		return;
	}
	/* The QP failed over an earlier request, whose NAK is the one to send. */
	if (syndrome == NAK_SEQUENCE)
		return;

	reply_nak(qp, syndrome, packet->psn);
	qp->resp.nak_sent = true;
	if ((syndrome & AETH_KIND_MASK) == AETH_RNR_NAK || syndrome == NAK_SEND_BY_VALUE ||
	    qp->state == IBV_QPS_ERR)
		return;
	qp->raise(qp,
		  syndrome == NAK_REMOTE_ACCESS ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
	qp_enter_error(qp);
}

static void accept_request(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	unsigned int traits = packet_traits(packet);

	resp->psn = (packet->psn +
		     qp_packets(qp, traits & IS_READ ? packet->dma_length : packet->length)) &
		    PSN_MASK;
	resp->bytes += packet->length;
	resp->message = traits & (IS_SEND | IS_WRITE);
	if (traits & IS_LAST) {
		end_message(resp);
		resp->msn++;
	}
	if (unlikely(resp->nak_sent)) {
		resp->flush_ticket = 0;
		resp->nak_sent = false;
		resp->ack_due = false;
	}
	if (!(traits & (IS_SEND | IS_WRITE))) {
		/* The response acknowledges all before it. */
		resp->ack_due = false;
		if (packet->route)
			late_ack_sent(qp);
		return;
	}
	if (late_ack_is_wanted(qp, packet) && qp_is_reliable(qp) &&
	    !(traits & IS_LAST && late_ack_hold(qp, packet->ack_request)))
		reply_ack(qp);
	if (unlikely(resp->reply_count) && traits & IS_LAST)
		reply_defer_answer(qp);
}

static void repeat_atomic(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;

	/* Newest first: after the PSNs wrap, an old entry can have the same one. */
	for (uint32_t age = 1; age <= qp->resource_count; age++) {
		const struct saved_atomic *saved = saved_at(qp, age);
		struct reply reply = { .va = saved->value,
				       .psn = packet->psn,
				       .msn = resp->msn,
				       .atomic = packet_traits(packet) & IS_ATOMIC,
				       .repeated = true };

		if (saved->used && saved->psn == packet->psn) {
			reply_queue(qp, &reply);
			return;
		}
	}
}

/* The requester has gone back to `psn`, and will ask again for all that follows it. */
static void drop_replies_from(struct qp *qp, uint32_t psn)
{
	struct responder *resp = &qp->resp;

	while (resp->reply_count) {
		const struct reply *last = reply_at(qp, resp->reply_count - 1U);
		uint32_t last_psn = last->psn + qp_packets(qp, last->length) - 1;

		if (((last_psn - psn) & PSN_MASK) >= PSN_WINDOW)
			break;
		resp->reply_count--;
	}
}

static void repeat_read(struct qp *qp, const struct packet *packet)
{
	uint32_t behind = (qp->resp.psn - packet->psn) & PSN_MASK;

	/* A repeat is checked like a new request, but a stray one must not break the connection. */
	if (!(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_READ) || !qp->attr.max_dest_rd_atomic ||
	    check_length(qp, packet) || qp_packets(qp, packet->dma_length) > behind)
		return;

	uint8_t syndrome = execute_read(qp, packet, true);

	if (syndrome && !reliability_has_strays(qp))
		reject(qp, packet, syndrome);
}

COLD void responder_refuse_earlier(struct qp *qp, const struct packet *packet)
{
	uint32_t earlier_by = (qp->resp.ack_psn - packet->psn) & PSN_MASK;

	if (qp->resp.ack_syndrome == NAK_REMOTE_ACCESS && packet_traits(packet) & IS_READ &&
	    earlier_by < PSN_WINDOW && key_refuses_read(qp, packet))
		reply_nak(qp, NAK_REMOTE_ACCESS, packet->psn);
}

static COLD void out_of_order(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	unsigned int traits = packet_traits(packet);

	if (((packet->psn - resp->psn) & PSN_MASK) < PSN_WINDOW) {
		if (resp->nak_sent) {
			/* Behind a pending access this is flow control, and no trouble. */
			if (resp->ack_syndrome != NAK_PENDING)
				explain("QP %#x: dropped %s with PSN %#x: it has sent a NAK, and waits for PSN %#x",
					qp_number(qp), packet_name(packet), packet->psn, resp->psn);
			return;
		}
		count(qp->engine->counters, COUNT_OUT_OF_SEQUENCE);
		explain("QP %#x: dropped %s with PSN %#x: it expects PSN %#x", qp_number(qp),
			packet_name(packet), packet->psn, resp->psn);
		reply_nak(qp, NAK_SEQUENCE, resp->psn);
		resp->nak_sent = true;
		return;
	}

	count(qp->engine->counters, COUNT_DUPLICATE_REQUEST);
	explain("QP %#x: takes %s with PSN %#x for a duplicate: it expects PSN %#x", qp_number(qp),
		packet_name(packet), packet->psn, resp->psn);
	if (traits & NEEDS_RESPONSE) {
		drop_replies_from(qp, packet->psn);
		if (traits & IS_READ)
			repeat_read(qp, packet);
		else
			repeat_atomic(qp, packet);
	} else if (!resp->ack_due) {
		reply_ack(qp);
	}
}

/* A requester at its depth that sends a new request has had the oldest answer, and needs no repeat.
 */
static void drop_needless_repeat(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;

	if (!(packet_traits(packet) & NEEDS_RESPONSE))
		return;
	/* Late copies of old requests can queue more repeats than the depth. */
	while (resp->reply_count >= MAX(qp->attr.max_dest_rd_atomic, 1) &&
	       reply_at(qp, 0)->repeated) {
		resp->first_reply++;
		resp->reply_count--;
	}
}

/* On UC nothing is repeated: a gap costs the message that it falls in, and no more. */
static void follow_unreliable(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;

	if (packet->psn != resp->psn)
		(void)drop(qp->engine->counters, COUNT_OUT_OF_SEQUENCE,
			   "QP %#x: lost packets before %s with PSN %#x: it expected PSN %#x",
			   qp_number(qp), packet_name(packet), packet->psn, resp->psn);
	if (packet->psn != resp->psn || packet_traits(packet) & IS_FIRST)
		end_message(resp);
	resp->psn = (packet->psn + qp_packets(qp, packet->length)) & PSN_MASK;
}

/* Returns false for a packet that is not the next, which has then been dealt with. */
static bool check_psn(struct qp *qp, const struct packet *packet)
{
	if (qp->kind == QP_UC) {
		follow_unreliable(qp, packet);
	} else if (unlikely(packet->psn != qp->resp.psn)) {
		out_of_order(qp, packet);
		return false;
	}
	return true;
}

/* Each step runs only if those before it have passed. Keys are checked as the bytes move. */
static uint8_t check_and_execute(struct qp *qp, const struct packet *packet)
{
	uint8_t syndrome = check_sequence(qp, packet);

	if (!syndrome)
		syndrome = check_enabled(qp, packet);
	if (!syndrome)
		syndrome = check_length(qp, packet);
	if (!syndrome)
		syndrome = execute(qp, packet);
	return syndrome;
}

void responder_refuse(struct qp *qp, const struct packet *packet)
{
	qp->resp.epoch = packet->epoch;
	reject(qp, packet, NAK_INVALID_REQUEST);
}

void responder_fail_late(struct qp *qp, uint32_t psn, bool is_send, bool unfinished)
{
	if (qp_is_reliable(qp)) {
		drop_replies_from(qp, psn);
		reply_nak(qp, is_send ? NAK_REMOTE_OPERATION : NAK_REMOTE_ACCESS, psn);
		qp->resp.nak_sent = true;
	}
	if (is_send && unfinished && qp->resp.recv)
		fail_recv(qp, IBV_WC_LOC_PROT_ERR);
	if (!is_send && qp->state != IBV_QPS_ERR) {
		count(qp->engine->counters, COUNT_RESP_REMOTE_ACCESS);
		qp->raise(qp, IBV_EVENT_QP_ACCESS_ERR);
	}
	qp_enter_error(qp);
}

/* A ring's index cannot wait for the GPU, so an ACK or a response takes its place. */
static COLD bool is_acknowledged_later(struct qp *qp, const struct packet *packet)
{
	if (!qp_is_reliable(qp) || !reliability_trusts_link(qp))
		return false;
	if (!(packet_traits(packet) & NEEDS_RESPONSE))
		reply_ack(qp);
	return true;
}

bool responder_receive(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;

	resp->epoch = packet->epoch;
	resp->expected = 0;
	if (!check_psn(qp, packet))
		return false;
	if (resp->reply_count)
		drop_needless_repeat(qp, packet);
	if (unlikely(!resp->established)) {
		resp->established = true;
		if (qp->state == IBV_QPS_RTR)
			qp->raise(qp, IBV_EVENT_COMM_EST);
	}
	trace_arrival(qp, packet);

	uint8_t syndrome = check_and_execute(qp, packet);

	if (unlikely(syndrome))
		reject(qp, packet, syndrome);
	else
		accept_request(qp, packet);
	fast_path_promise(qp);
	return !syndrome && !(qp_is_landing(qp) && is_acknowledged_later(qp, packet));
}
