#include "engine/congestion.h"

#define INITIAL_WINDOW 32
#define MIN_WINDOW 4
#define GROWTH_PER_ROUND_TRIP 2
#define MIN_PROBE_DELAY (100 * MICROSECOND)
#define MAX_PROBES 10
/* Timers fire late. A paced sender with a backlog may make up this much lost time. */
#define MAX_CATCH_UP (4 * MILLISECOND)

static void pacer_fire(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, req.pacer.timer);

	sender_wake(qp->engine, &qp->req.sender);
	if (qp->resp.reply_count)
		sender_wake(qp->engine, &qp->resp.sender);
}

void pacer_init(struct qp *qp)
{
	timer_init(&qp->req.pacer.timer, pacer_fire);
}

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
	window->size = MIN(window->size, MAX(qp->link->window >> qp->mtu_shift, MIN_WINDOW));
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

static nanos time_for(const struct pacer *pacer, uint32_t bytes)
{
	return (nanos)bytes * 8 * MILLISECOND / pacer->kbps;
}

bool pacer_allows(struct qp *qp)
{
	struct pacer *pacer = &qp->req.pacer;
	nanos now = qp->engine->now;

	if (pacer->free_at <= now)
		return true;
	pacer->backlogged = true;
	timer_start(&qp->engine->timers, &pacer->timer, pacer->free_at - now);
	return false;
}

void pacer_charge(struct qp *qp, uint32_t bytes)
{
	struct pacer *pacer = &qp->req.pacer;
	nanos credit = time_for(pacer, pacer->burst_bytes) + (pacer->backlogged ? MAX_CATCH_UP : 0);
	nanos now = qp->engine->now;

	if (pacer->free_at + credit < now)
		pacer->free_at = now - credit;
	pacer->free_at += time_for(pacer, bytes);
}

static void choose_rate(struct qp *qp)
{
	struct pacer *pacer = &qp->req.pacer;
	uint32_t kbps = qp->attr.rate_limit;

	if (!kbps || (pacer->static_kbps && pacer->static_kbps < kbps))
		kbps = pacer->static_kbps;
	qp->engine->paced_qps += (uint32_t)(kbps != 0) - (pacer->kbps != 0);
	pacer->kbps = kbps;
}

uint32_t static_rate_kbps(uint8_t rate)
{
	/* Indexed by enum ibv_rate. Those that it leaves out are faster than the port. */
	static const uint8_t half_gbps[] = { [2] = 5, 20,	 60,  10,	 40,	    80, 120,
					     160,     [11] = 28, 112, [15] = 50, [19] = 56, 100 };

	return rate < ARRAY_SIZE(half_gbps) ? half_gbps[rate] * 500000U : 0;
}

void pacer_set_static(struct qp *qp, uint32_t kbps)
{
	qp->req.pacer.static_kbps = kbps;
	choose_rate(qp);
}

void pacer_set(struct qp *qp, uint32_t kbps, uint32_t burst_bytes)
{
	struct pacer *pacer = &qp->req.pacer;

	qp->attr.rate_limit = kbps;
	choose_rate(qp);
	pacer->burst_bytes = burst_bytes;
	pacer->free_at = 0;
	if (timer_going(&pacer->timer)) {
		timer_stop(&pacer->timer);
		pacer_fire(&pacer->timer);
	}
}
