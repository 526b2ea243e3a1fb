#include "model.h"

#include <inttypes.h>
#include <stdio.h>

#include "copies.h"
#include "wire/network.h"

#define RNR_FOR_EVER 7

static const struct {
	const char *name;
	enum ibv_wc_opcode opcode;
} ops[WQE_OPS] = {
	[WQE_SEND] = { "SEND", IBV_WC_SEND },
	[WQE_SEND_IMM] = { "SEND_IMM", IBV_WC_SEND },
	[WQE_SEND_INV] = { "SEND_INV", IBV_WC_SEND },
	[WQE_WRITE] = { "WRITE", IBV_WC_RDMA_WRITE },
	[WQE_WRITE_IMM] = { "WRITE_IMM", IBV_WC_RDMA_WRITE },
	[WQE_READ] = { "READ", IBV_WC_RDMA_READ },
	[WQE_COMPARE_SWAP] = { "COMPARE_SWAP", IBV_WC_COMP_SWAP },
	[WQE_FETCH_ADD] = { "FETCH_ADD", IBV_WC_FETCH_ADD },
	[WQE_ATOMIC_WRITE] = { "ATOMIC_WRITE", IBV_WC_ATOMIC_WRITE },
	[WQE_FLUSH] = { "FLUSH", (enum ibv_wc_opcode)8 },
	[WQE_BIND] = { "BIND", IBV_WC_BIND_MW },
	[WQE_INVALIDATE] = { "INVALIDATE", IBV_WC_LOCAL_INV },
	[WQE_REGISTER] = { "REGISTER", IBV_WC_DRIVER1 },
};

/* The text lasts until the next call. */
static const char *name_of(const struct end *end, const struct request *request)
{
	static char text[96];

	snprintf(text, sizeof(text), "QP %#x: request %td (%s, %u bytes, flaw %d)",
		 qp_number(&end->qp), request - end->requests, ops[request->op].name,
		 request->length, request->flaw);
	return text;
}

#define require_for(end, request, condition, format, ...) \
	require(condition, "%s: " format, name_of(end, request), ##__VA_ARGS__)

static bool is_send(const struct request *request)
{
	return request->op <= WQE_SEND_INV;
}

static bool is_write(const struct request *request)
{
	return request->op == WQE_WRITE || request->op == WQE_WRITE_IMM;
}

static bool fetches(const struct request *request)
{
	return request->op >= WQE_READ && request->op <= WQE_FETCH_ADD;
}

static bool takes_receive(const struct request *request)
{
	return is_send(request) || request->op == WQE_WRITE_IMM;
}

static bool offends_peer(const struct request *request)
{
	return request->flaw != FLAW_NONE && request->flaw < FLAW_LKEY;
}

/* Bit by bit, so as to share nothing with the engine's arithmetic. */
uint64_t model_atomic(uint64_t old, enum wqe_op op, const struct send_wqe *wqe)
{
	const struct wqe_remote *with = &wqe->remote;
	bool masked = wqe->flags & WQE_MASKED;
	uint64_t result = 0;
	unsigned int carry = 0;

	if (op == WQE_ATOMIC_WRITE)
		return with->swap_add;
	for (int i = 0; i < 64; i++) {
		unsigned int bit = old >> i & 1;
		unsigned int operand = with->swap_add >> i & 1;
		bool marked = masked && with->swap_mask >> i & 1;

		if (op == WQE_FETCH_ADD) {
			bit += operand + carry;
			carry = marked ? 0 : bit >> 1;
		} else if (bit != (with->compare >> i & 1) &&
			   (!masked || with->compare_mask >> i & 1)) {
			return old;
		} else if (marked || !masked) {
			bit = operand;
		}
		result |= (uint64_t)(bit & 1) << i;
	}
	return result;
}

static enum ibv_wc_status status_for(const struct end *end, const struct request *request)
{
	if (offends_peer(request) && !is_reliable(end))
		return IBV_WC_SUCCESS;
	switch (request->flaw) {
	case FLAW_NONE:
		return IBV_WC_SUCCESS;
	case FLAW_MISALIGNED:
	case FLAW_OVERFLOW:
		return IBV_WC_REM_INV_REQ_ERR;
	case FLAW_RECEIVE_KEY:
		return IBV_WC_REM_OP_ERR;
	case FLAW_LKEY:
		return IBV_WC_LOC_PROT_ERR;
	case FLAW_OVER_MTU:
		return IBV_WC_LOC_LEN_ERR;
	case FLAW_BIND:
		return IBV_WC_MW_BIND_ERR;
	default:
		return IBV_WC_REM_ACCESS_ERR;
	}
}

void model_posted(struct end *end, struct request *request)
{
	trace("%s is posted", name_of(end, request));
	request->in_calm = world.now >= cluster.settled_at && end->peer->has_run;
	request->doomed = request->flaw || end->blocked || end->broken;
	/* A READ's bad lkey comes to light only with the response, and others pass meanwhile. */
	if (is_reliable(end) && request->flaw && (offends_peer(request) || !fetches(request)))
		end->blocked = true;
	end->posted++;
	totals.requests++;
}

void model_packet(struct end *end, const struct packet *packet)
{
	if (packet->opcode == OP_ACK && (packet->syndrome & AETH_KIND_MASK) == AETH_RNR_NAK)
		end->rnr_naks++;
	if (world.now >= cluster.settled_at && !end->qp.resp.recv && wq_empty(end->inbox->queue))
		end->starved = true;
}

static void check_target(const struct end *end, const struct request *request, bool partly)
{
	buffer_expect(&request->remote, 0, request->data, request->length, partly,
		      name_of(end, request));
}

static void advance_grant(struct end *end, const struct request *request)
{
	struct grant *grant = request->op >= WQE_BIND ? &end->grant : &end->peer->grant;

	grant->state = grant->state == GRANT_REVOKING ? GRANT_FREE : grant->state + 1;
}

static void check_received_once(const struct end *end, const struct request *request)
{
	require_for(end, request, request->arrivals == takes_receive(request),
		    "it succeeded, but the peer received it %u times", request->arrivals);
}

static void succeed(struct end *end, struct request *request)
{
	require_for(end, request, !status_for(end, request) && !end->flushing,
		    "expected status %d, saw success",
		    end->flushing ? IBV_WC_WR_FLUSH_ERR : status_for(end, request));
	require_for(end, request, end->completed < end->paused_at, "it ran in SQD");
	request->succeeded = true;
	if (fetches(request))
		buffer_expect(&request->local, 0, request->data, request->length, false,
			      name_of(end, request));
	if (!is_reliable(end))
		return;

	/* A completion that is late at the peer is looked for in model_check_end(). */
	if (!end->peer->host->card.hostility.liberties)
		check_received_once(end, request);
	if (is_write(request))
		check_target(end, request, false);
	if (request->op == WQE_FLUSH && request->imm & FETH_PERSISTENT)
		require_for(end, request, end->peer->host->memory->persisted--,
			    "it completed, and nothing was written to a file");
	if (request->on_word) {
		end->word_completed = request->word_after;
		totals.atomics += request->op != WQE_READ;
	}
	if (request->on_grant)
		advance_grant(end, request);
	else if (request->op != WQE_WRITE_IMM || request->arrivals)
		buffer_release(&request->remote);
}

static bool may_exhaust_retries(const struct end *end)
{
	const struct end *peer = end->peer;

	/* A response that was pending is asked for again, when the peer may have failed. */
	if (peer->broken && (end->host->memory->slow_rarity || peer->host->memory->slow_rarity))
		return true;
	/* A hold may outlast the peer's retries, and what is not kept is lost. */
	if ((peer->hold.ever && world.now < cluster.settled_at) || (end->hold.ever && peer->broken))
		return true;
	/* A ring loses nothing, and a peer that is only stopped is waited for. */
	if (end->qp.route.link == LINK_LOCAL)
		return peer->broken && (!peer->refused_at || copies_failed());
	if (world.now < cluster.settled_at)
		return true;
	/* A peer in ERR is silent; but in the calm, the NAK with which it went there must count. */
	return peer->broken && (!peer->refused_at || peer->refused_at < cluster.settled_at);
}

static bool is_excused(const struct end *end, const struct request *request,
		       enum ibv_wc_status status)
{
	if (status == IBV_WC_WR_FLUSH_ERR)
		return end->flushing || end->broken;
	if (end->flushing)
		return false;
	if (status == IBV_WC_RETRY_EXC_ERR)
		return is_reliable(end) && request->op < WQE_BIND && may_exhaust_retries(end);
	if (status == IBV_WC_RNR_RETRY_EXC_ERR)
		return takes_receive(request) && end->attr.rnr_retry != RNR_FOR_EVER &&
		       end->rnr_naks > end->attr.rnr_retry;
	return status == status_for(end, request);
}

static void check_partial_fetch(const struct end *end, const struct request *request)
{
	/* A long READ goes as several, so one that is a byte too far on fails only at its end. */
	uint32_t shift = request->op == WQE_READ && request->flaw == FLAW_RANGE;

	if (!request->doomed || request->flaw == FLAW_LKEY || shift)
		buffer_expect(&request->local, 0, request->data + shift, request->length - shift,
			      true, name_of(end, request));
}

static void fall_short(struct end *end, struct request *request, enum ibv_wc_status status)
{
	require_for(end, request, is_excused(end, request, status),
		    "expected status %d, saw %d (see enum ibv_wc_status)",
		    end->flushing ? IBV_WC_WR_FLUSH_ERR : status_for(end, request), status);
	totals.flushed += status == IBV_WC_WR_FLUSH_ERR;
	totals.exhausted += status == IBV_WC_RETRY_EXC_ERR;
	totals.refused += status == status_for(end, request);
	end->flushing = true;
	end->broken |= is_reliable(end);
	if (fetches(request))
		check_partial_fetch(end, request);
}

static void retire(struct end *end, enum ibv_wc_status status)
{
	struct request *request = &end->requests[end->completed];

	if (status)
		fall_short(end, request, status);
	else
		succeed(end, request);
	buffer_release(&request->local);
	end->completed++;
}

static void take_send(struct end *end, const struct ibv_wc *wc)
{
	require_of(end, wc->wr_id >= end->completed && wc->wr_id < end->posted,
		   "expected a completion from request %u up to %u, saw %" PRIu64, end->completed,
		   end->posted, wc->wr_id);
	while (end->completed < wc->wr_id) {
		const struct request *passed = &end->requests[end->completed];

		require_for(end, passed, !passed->signalled, "request %" PRIu64 " completed first",
			    wc->wr_id);
		retire(end, IBV_WC_SUCCESS);
	}

	const struct request *request = &end->requests[end->completed];

	require_for(end, request,
		    wc->status || (request->signalled && wc->opcode == ops[request->op].opcode &&
				   wc->byte_len == request->length),
		    "signalled %d; saw a completion with opcode %d and %u bytes",
		    request->signalled, wc->opcode, wc->byte_len);
	retire(end, wc->status);
}

static struct request *next_message(struct end *from)
{
	while (from->matched < from->posted && !takes_receive(&from->requests[from->matched]))
		from->matched++;
	require_of(from->peer, from->matched < from->posted, "received more than was sent");
	return &from->requests[from->matched++];
}

/* The network may lose, repeat and reorder unreliable messages, so any may come. */
static struct request *recognise(struct end *from, const struct receive *receive,
				 const struct ibv_wc *wc)
{
	uint8_t start[8];

	buffer_read(&receive->buffer, is_datagram(from) ? GRH_SIZE : 0, start, sizeof(start));
	for (struct request *request = from->requests; request < from->requests + from->posted;
	     request++)
		if (wc->opcode == IBV_WC_RECV
			    ? is_send(request) && !memcmp(request->data, start, sizeof(start))
			    : request->op == WQE_WRITE_IMM && htobe32(request->imm) == wc->imm_data)
			return request;
	fail("QP %#x: received %u bytes that were never sent", wc->qp_num, wc->byte_len);
}

static void check_grh(const struct end *end, const struct receive *receive)
{
	uint8_t grh[GRH_SIZE];
	struct route route;

	buffer_read(&receive->buffer, 0, grh, GRH_SIZE);
	require_of(end, network_parse_grh(&route, grh) && gid_equal(&route.sgid, &end->route.dgid),
		   "a datagram's GRH does not name its sender");
	buffer_expect(&receive->buffer, 0, grh, GRH_SIZE, false, "GRH");
}

/* A fenced request may leave only when the READs and atomics before it have their responses. */
static void check_fence(const struct end *from, const struct request *request)
{
	for (const struct request *earlier = &from->requests[from->qp.sq.tail];
	     request->fenced && earlier < request; earlier++)
		require_for(from, request, !fetches(earlier), "it passed its fence");
}

static void take_message(struct end *end, const struct receive *receive, const struct ibv_wc *wc,
			 bool notified)
{
	struct end *from = end->peer;
	struct request *request =
		is_reliable(end) ? next_message(from) : recognise(from, receive, wc);
	uint32_t offset = is_datagram(end) ? GRH_SIZE : 0;
	unsigned int flags =
		(offset ? IBV_WC_GRH : 0) | (request->op == WQE_SEND_INV ? IBV_WC_WITH_INV
					     : request->op == WQE_SEND	 ? 0
									 : IBV_WC_WITH_IMM);
	uint32_t imm = flags & IBV_WC_WITH_INV ? wc->invalidated_rkey : be32toh(wc->imm_data);

	require_for(from, request, !request->doomed, "it must not arrive, but did");
	require_for(from, request, !request->arrivals || !request->in_calm, "it arrived twice");
	require_for(
		from, request,
		wc->opcode == (is_send(request) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) &&
			wc->byte_len == offset + request->length && wc->wc_flags == flags &&
			wc->src_qp == qp_number(&from->qp) &&
			(request->op == WQE_SEND || imm == request->imm),
		"expected flags %#x and immediate %#x; saw opcode %d, %u bytes from QP %#x, flags %#x and immediate %#x",
		flags, request->imm, wc->opcode, wc->byte_len, wc->src_qp, wc->wc_flags, imm);
	require_for(from, request, notified == request->solicited,
		    "solicited %d, but its receive raised %d events", request->solicited, notified);
	check_fence(from, request);
	request->arrivals++;
	if (offset)
		check_grh(end, receive);
	if (is_send(request))
		buffer_expect(&receive->buffer, offset, request->data, request->length, false,
			      name_of(from, request));
	else if (!request->on_grant || !request->succeeded)
		check_target(from, request, false);
	if (is_write(request) && is_reliable(end) && request->succeeded && !request->on_grant)
		buffer_release(&request->remote);
}

static void break_over_request(struct end *end)
{
	end->broken = true;
	end->refused_at = world.now;
}

static void take_failed_receive(struct end *end, const struct receive *receive,
				enum ibv_wc_status status)
{
	if (status == IBV_WC_WR_FLUSH_ERR) {
		require_of(end, end->broken, "a receive was flushed for no reason");
		return;
	}
	require_of(end, is_reliable(end), "a receive failed with status %d", status);

	struct request *request = next_message(end->peer);
	enum ibv_wc_status wanted = IBV_WC_SUCCESS;

	/* A message that is too long meets the bad key first, unless its first packet overflows. */
	if (receive->bad_key && is_send(request) &&
	    (request->flaw != FLAW_OVERFLOW || status != IBV_WC_LOC_LEN_ERR))
		request->flaw = FLAW_RECEIVE_KEY;
	if (offends_peer(request))
		wanted = request->flaw == FLAW_RECEIVE_KEY ? IBV_WC_LOC_PROT_ERR
			 : request->flaw == FLAW_OVERFLOW  ? IBV_WC_LOC_LEN_ERR
							   : IBV_WC_LOC_ACCESS_ERR;
	require_for(end->peer, request, status == wanted, "its receive: expected status %d, saw %d",
		    wanted, status);
	break_over_request(end);
}

static void take_receive(struct end *end, const struct ibv_wc *wc, bool notified)
{
	require_of(end, wc->wr_id - RECEIVE_ID < cluster.receive_count,
		   "completed %#" PRIx64 ", which was never posted", wc->wr_id);

	struct receive *receive = &receives[wc->wr_id - RECEIVE_ID];

	require_of(end,
		   receive->inbox == end->inbox && !receive->completed &&
			   (end->qp.srq ? receive->number >= end->next_receive
					: receive->number == end->next_receive),
		   "expected receive %u, saw %u", end->next_receive, receive->number);
	receive->completed = true;
	end->next_receive = receive->number + 1;
	end->inbox->completed++;
	if (wc->status)
		take_failed_receive(end, receive, wc->status);
	else
		take_message(end, receive, wc, notified);
	/* These may hold a part of a message that never ended. */
	if (!receive->bad_key && (wc->status || end->qp.kind == QP_UC))
		buffer_accept_anything(&receive->buffer);
	buffer_release(&receive->buffer);
}

void model_completion(struct end *end, const struct ibv_wc *wc, bool notified)
{
	trace("QP %#x completes %#" PRIx64 " with status %d", wc->qp_num, wc->wr_id, wc->status);
	if (wc->status || wc->wr_id < RECEIVE_ID)
		require_of(end, notified == (wc->status != IBV_WC_SUCCESS),
			   "a completion with status %d raised %d events", wc->status, notified);
	if (wc->wr_id < RECEIVE_ID)
		take_send(end, wc);
	else
		take_receive(end, wc, notified);
}

void model_event(struct end *end, enum ibv_event_type event)
{
	const struct end *peer = end->peer;
	bool in_order = false;

	trace("QP %#x has event %d", qp_number(&end->qp), event);
	if (event == IBV_EVENT_COMM_EST) {
		in_order = !end->has_run && !end->has_data;
		end->has_data = !is_datagram(end);
	} else if (event == IBV_EVENT_SQ_DRAINED) {
		in_order = end->paused_at != NOT_PAUSED && !end->drained;
		end->drained = true;
	} else if (event == IBV_EVENT_QP_LAST_WQE_REACHED) {
		in_order = end->qp.srq;
	} else if (event == IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_QP_REQ_ERR) {
		in_order = peer->flaw_at < peer->posted &&
			   status_for(peer, &peer->requests[peer->flaw_at]) ==
				   (event == IBV_EVENT_QP_REQ_ERR ? IBV_WC_REM_INV_REQ_ERR
								  : IBV_WC_REM_ACCESS_ERR);
		break_over_request(end);
	}
	require_of(end, in_order, "expected no event, saw %d (see enum ibv_event_type)", event);
}

void model_check_work(struct end *end)
{
	require_of(end, (end->qp.state == IBV_QPS_ERR) == end->broken,
		   "is in state %d, and has %s reason to be in ERR", end->qp.state,
		   end->broken ? "a" : "no");
	if (is_reliable(end) || end->peer->broken || end->peer->starved)
		return;
	for (struct request *request = end->requests; request < end->requests + end->posted;
	     request++) {
		if (!request->in_calm || !request->succeeded || request->doomed)
			continue;
		require_for(end, request, request->arrivals == takes_receive(request),
			    "it was sent in the calm, and arrived %u times", request->arrivals);
		if (is_write(request))
			check_target(end, request, false);
	}
}

void model_check_end(struct end *end)
{
	uint64_t word;

	buffer_read(&end->word, 0, &word, sizeof(word));

	bool explained = word == end->word_completed;

	/* A request that was not confirmed may have run, or begun to. */
	for (struct request *request = end->requests; request < end->requests + end->posted;
	     request++) {
		if (request->succeeded && is_reliable(end))
			check_received_once(end, request);
		if (request->doomed || (request->succeeded && is_reliable(end)))
			continue;
		explained |= request->on_word && word == request->word_after;
		if (is_write(request))
			check_target(end, request, true);
	}
	require_of(end, explained, "its word: expected %#" PRIx64 ", saw %#" PRIx64,
		   end->word_completed, word);
	buffer_accept_anything(&end->word);
	require_of(end, end->qp.srq || end->inbox->completed == end->inbox->posted,
		   "of %u receives, %u completed", end->inbox->posted, end->inbox->completed);
}
