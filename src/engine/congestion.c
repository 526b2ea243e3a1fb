/* Times round trips, and tells the engine's congestion control what it needs to know. */
#include "engine/congestion.h"

/* Early retries come no sooner than this, and there are at most so many in a row. */
#define MIN_PROBE_DELAY (100 * MICROSECOND)
#define MAX_PROBES 10

void congestion_reset(struct qp *qp)
{
	qp->req.path = (struct path){ .cut_until = qp->req.psn };
	qp->engine->congestion->start(&qp->req.path.window);
}

void congestion_sent(struct qp *qp, uint32_t psn)
{
	struct path *path = &qp->req.path;

	if (!path->timed_at) {
		path->timed_psn = psn;
		path->timed_at = qp->engine->now;
	}
}

void congestion_acknowledged(struct qp *qp, uint32_t packets)
{
	struct path *path = &qp->req.path;

	if (path->timed_at && before(path->timed_psn, qp->req.done_psn)) {
		nanos sample = qp->engine->now - path->timed_at;

		path->round_trip = path->round_trip ? (7 * path->round_trip + sample) / 8 : sample;
		path->timed_at = 0;
	}
	path->has_lost |= qp->req.recovering;
	if (before(qp->req.done_psn, path->cut_until))
		return;

	path->cut_until = qp->req.done_psn;
	qp->engine->congestion->acknowledged(&path->window, packets);
	path->window.size = MIN(path->window.size, MAX(link_window_packets(qp), MIN_WINDOW));
}

void congestion_cut(struct qp *qp, void (*react)(struct window *window, uint32_t usable))
{
	struct path *path = &qp->req.path;

	if (before(qp->req.done_psn, path->cut_until))
		return;
	react(&path->window, congestion_limit(qp));
	invariant(path->window.size);
	path->cut_until = qp->req.sent_psn;
}

nanos congestion_probe_delay(const struct qp *qp)
{
	const struct path *path = &qp->req.path;

	if (!path->has_lost || qp->req.timed_out || qp->req.probes == MAX_PROBES ||
	    !qp->attr.retry_cnt)
		return NEVER;
	/* The QPs in flight share one rate of early retries, which would otherwise be the
	 * congestion. */
	nanos least = MIN_PROBE_DELAY * MAX(qp->engine->senders_in_flight, 1);

	return MAX(2 * path->round_trip, least) << qp->req.probes;
}
