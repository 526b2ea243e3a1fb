/* Slow start, then linear growth, and half the window at each loss: as in TCP. */
#include "engine/congestion.h"

/* In packets. */
#define INITIAL_WINDOW 32
#define MIN_WINDOW 4
#define GROWTH_PER_ROUND_TRIP 2

/* Early retries come no sooner than this, and there are at most so many in a row. */
#define MIN_PROBE_DELAY (100 * MICROSECOND)
#define MAX_PROBES 10

void congestion_reset(struct qp *qp)
{
	qp->req.window = (struct congestion_window){ .size = INITIAL_WINDOW,
						     .threshold = UINT32_MAX,
						     .cut_until = qp->req.psn };
}

void congestion_sent(struct qp *qp, uint32_t psn)
{
	struct congestion_window *window = &qp->req.window;

	if (!window->timed_at) {
		window->timed_psn = psn;
		window->timed_at = qp->engine->now;
	}
}

void congestion_acknowledged(struct qp *qp, uint32_t packets)
{
	struct congestion_window *window = &qp->req.window;

	if (window->timed_at && before(window->timed_psn, qp->req.done_psn)) {
		nanos sample = qp->engine->now - window->timed_at;

		window->round_trip =
			window->round_trip ? (7 * window->round_trip + sample) / 8 : sample;
		window->timed_at = 0;
	}
	window->has_lost |= qp->req.recovering;
	if (before(qp->req.done_psn, window->cut_until))
		return;

	window->cut_until = qp->req.done_psn;
	if (window->size < window->threshold) {
		window->size += packets;
	} else {
		window->growth += packets * GROWTH_PER_ROUND_TRIP;
		uint32_t steps = window->growth / window->size;
		window->growth %= window->size;
		window->size += steps;
	}
	window->size = MIN(window->size, MAX(link_window_packets(qp), MIN_WINDOW));
}

void congestion_cut(struct qp *qp)
{
	struct congestion_window *window = &qp->req.window;

	if (before(qp->req.done_psn, window->cut_until))
		return;
	window->size = window->threshold = MAX(congestion_limit(qp) / 2, MIN_WINDOW);
	window->cut_until = qp->req.sent_psn;
}

nanos congestion_probe_delay(const struct qp *qp)
{
	const struct congestion_window *window = &qp->req.window;

	if (!window->has_lost || qp->req.timed_out || qp->req.probes == MAX_PROBES ||
	    !qp->attr.retry_cnt)
		return NEVER;
	/* The QPs in flight share one rate of early retries, which would otherwise be the
	 * congestion. */
	nanos least = MIN_PROBE_DELAY * MAX(qp->engine->senders_in_flight, 1);

	return MAX(2 * window->round_trip, least) << qp->req.probes;
}
