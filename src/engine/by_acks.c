/* Reliability on a link that loses packets: ACKs, a congestion window and early retries. */
#include "engine/by_acks.h"

#include "engine/congestion.h"
#include "engine/gate/gate.h"

/* How many timeouts may be blamed on congestion, for each retry that the program allows. */
#define FREE_TIMEOUTS_PER_RETRY 4
#define SPREAD_PER_SENDER (2 * MILLISECOND)
/* A window holds this many ACK requests, and this many parts of a long READ. */
#define PARTS_PER_WINDOW 4
#define MIN_READ_PACKETS 4
#define MAX_READ_PACKETS 128

/* In packets, a power of two. */
static uint32_t ack_interval(const struct qp *qp)
{
	return round_up_pow2(congestion_limit(qp) / PARTS_PER_WINDOW);
}

/* Asks at each message's end, and often enough within one to keep the window moving. */
bool acks_wanted(const struct qp *qp, bool last, uint32_t space)
{
	return last || space == 1 || qp->req.pacer.kbps || !(qp->req.psn & (ack_interval(qp) - 1));
}

uint32_t acks_unwanted(const struct qp *qp, uint32_t space)
{
	return space ? MIN(space - 1, -qp->req.psn & (ack_interval(qp) - 1)) : 0;
}

/* A request can overtake a READ only if the window lets it leave. A ring never overflows. */
static bool reads_need_no_window(const struct qp *qp)
{
	return unlikely(qp->gated) && gate_overtakes_reads(qp) && qp->link->caps->in_memory;
}

uint32_t acks_space_past_window(const struct qp *qp)
{
	uint32_t in_flight = qp->req.psn - qp->req.done_psn;

	return qp->req.awaited && reads_need_no_window(qp) ? PSN_WINDOW - MIN(in_flight, PSN_WINDOW)
							   : 0;
}

/* Responses have no flow control of their own, so each part of a READ must fit in the window. */
uint32_t acks_read_chunk(const struct qp *qp)
{
	if (reads_need_no_window(qp))
		return PSN_WINDOW;
	return CLAMP(round_up_pow2(link_window_packets(qp) / PARTS_PER_WINDOW), MIN_READ_PACKETS,
		     MAX_READ_PACKETS);
}

void acks_sent(struct qp *qp, const struct packet *packet, bool first_try)
{
	qp->req.path.unasked = !packet->ack_request;
	if (packet->ack_request && first_try)
		congestion_sent(qp, qp->req.psn - 1);
	congestion_track(qp);
}

void acks_progressed(struct qp *qp, uint32_t packets)
{
	congestion_acknowledged(qp, packets);
	congestion_track(qp);
	qp->engine->recoveries += qp->req.timed_out;
}

/*
 * Lengthens a wait at random. QPs that lost their packets in one burst would otherwise retry in
 * one burst, and lose them again. The more QPs there are, the wider the spread, up to the four
 * times the timeout that InfiniBand allows.
 */
static nanos spread(struct engine *engine, nanos delay)
{
	nanos range = MIN(delay / 8 + engine->senders_in_flight * SPREAD_PER_SENDER, 3 * delay);

	return delay + (range >> 16) * (uint16_t)next_random(&engine->random);
}

nanos acks_wait(struct qp *qp, nanos timeout)
{
	return spread(qp->engine, MIN(timeout, congestion_probe_delay(qp)));
}

/*
 * Other QPs that come back from timeouts show a congested network, not a dead peer. Then a few more
 * timeouts are free, or in a large incast some QP is sure to be unlucky seven times in a row.
 */
static bool blames_congestion(struct qp *qp)
{
	struct requester *req = &qp->req;
	bool others_recover = req->timed_out && req->seen_recoveries != qp->engine->recoveries;

	req->seen_recoveries = qp->engine->recoveries;
	if (!others_recover || req->free_timeouts >= FREE_TIMEOUTS_PER_RETRY * qp->attr.retry_cnt)
		return false;
	req->free_timeouts++;
	return true;
}

enum verdict acks_expired(struct qp *qp, nanos timeout)
{
	if (congestion_probe_delay(qp) < timeout) {
		qp->req.probes++;
		return VERDICT_RESEND_EARLY;
	}
	return blames_congestion(qp) ? VERDICT_RESEND_EARLY : VERDICT_TIMED_OUT;
}
