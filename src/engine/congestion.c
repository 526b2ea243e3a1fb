/* Times round trips, and tells the engine's congestion control what it needs to know. */
#include "engine/congestion.h"

#include "base/identity.h"
#include "engine/pacer.h"
#include "engine/transmit.h"

/* Early retries come no sooner than this, and there are at most so many in a row. */
#define MIN_PROBE_DELAY (100 * MICROSECOND)
#define MAX_PROBES 10

void congestion_lift(struct qp *qp)
{
	if (likely(!qp->req.path.window.rate.kbps))
		return;
	qp->req.path.window.rate.kbps = 0;
	pacer_choose_rate(qp);
}

void congestion_reset(struct qp *qp)
{
	congestion_lift(qp);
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

static uint32_t full_kbps(const struct qp *qp)
{
	struct packet packet = qp_packet(qp, 0, 0);
	uint64_t rate = qp->link->ops->rate ? qp->link->ops->rate(qp->link, &packet) : 0;

	return rate ? (uint32_t)(rate / 1000) : PORT_GBPS * 1000000;
}

void congestion_notified(struct qp *qp)
{
	const struct congestion_control *control = qp->engine->congestion;

	if (control->slow_down) {
		control->slow_down(&qp->req.path.window.rate, full_kbps(qp), qp->engine->now);
		pacer_choose_rate(qp);
	} else if (qp_is_reliable(qp)) {
		congestion_cut(qp, control->marked);
	}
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
