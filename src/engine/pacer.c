/* Spaces a QP's packets so that they keep to its rate. */
#include "engine/pacer.h"

#include "base/identity.h"

/* Timers fire late. A paced sender with a backlog may make up this much lost time. */
#define MAX_CATCH_UP (4 * MILLISECOND)
/* A longer burst would itself be marked as congestion. */
#define CONGESTED_CATCH_UP MILLISECOND
#define KBPS_PER_HALF_GBPS 500000U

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

static nanos time_for(const struct pacer *pacer, uint32_t bytes)
{
	return (nanos)bytes * 8 * MILLISECOND / pacer->kbps;
}

bool pacer_allows(struct qp *qp, uint32_t element)
{
	struct pacer *pacer = &qp->req.pacer;
	nanos now = qp->engine->now;
	nanos free_at = MAX(pacer->free_at, schedule_free_at(element));

	if (free_at <= now)
		return true;
	pacer->backlogged = true;
	/* Its requests and its responses may wait for different elements, on this one timer. */
	timer_start(&qp->engine->timers, &pacer->timer,
		    pacer->requests || pacer->responses ? MIN(free_at - now, MAX_CATCH_UP / 4)
							: free_at - now);
	return false;
}

void pacer_charge(struct qp *qp, uint32_t element, uint32_t bytes)
{
	struct pacer *pacer = &qp->req.pacer;
	nanos catch_up = qp->req.path.window.rate.kbps ? CONGESTED_CATCH_UP : MAX_CATCH_UP;
	nanos credit = time_for(pacer, pacer->burst_bytes) + (pacer->backlogged ? catch_up : 0);
	nanos now = qp->engine->now;

	if (pacer->free_at + credit < now)
		pacer->free_at = now - credit;
	pacer->free_at += time_for(pacer, bytes);
	schedule_charge(element, bytes, now, credit);
	if (!qp->req.path.window.rate.kbps)
		return;
	qp->engine->congestion->sent(&qp->req.path.window.rate, bytes, now);
	pacer_choose_rate(qp);
}

void pacer_choose_rate(struct qp *qp)
{
	struct pacer *pacer = &qp->req.pacer;
	uint32_t kbps = qp->attr.rate_limit, congested_kbps = qp->req.path.window.rate.kbps;

	if (!kbps || (pacer->static_kbps && pacer->static_kbps < kbps))
		kbps = pacer->static_kbps;
	if (!kbps || (congested_kbps && congested_kbps < kbps))
		kbps = congested_kbps;
	if (!kbps && (pacer->requests || pacer->responses))
		kbps = 2 * PORT_GBPS * KBPS_PER_HALF_GBPS;
	pacer->paces_replies = pacer->static_kbps || pacer->responses || congested_kbps;
	qp->engine->paced_qps += (uint32_t)(kbps != 0) - (pacer->kbps != 0);
	pacer->kbps = kbps;
	qp_close_fast_paths(qp);
}

uint32_t static_rate_kbps(uint8_t rate)
{
	/* Indexed by enum ibv_rate. Those that it leaves out are faster than the port. */
	static const uint8_t half_gbps[] = { [2] = 5, 20,	 60,  10,	 40,	    80, 120,
					     160,     [11] = 28, 112, [15] = 50, [19] = 56, 100 };

	return rate < ARRAY_SIZE(half_gbps) ? half_gbps[rate] * KBPS_PER_HALF_GBPS : 0;
}

void pacer_set_static(struct qp *qp, uint32_t kbps)
{
	qp->req.pacer.static_kbps = kbps;
	pacer_choose_rate(qp);
}

static void change_element(uint32_t from, uint32_t to)
{
	if (to)
		atomic_add(&schedule[to].users, 1);
	if (from)
		atomic_add(&schedule[from].users, -1);
}

void pacer_join(struct qp *qp, uint32_t requests, uint32_t responses)
{
	struct pacer *pacer = &qp->req.pacer;

	change_element(pacer->requests, requests);
	change_element(pacer->responses, responses);
	pacer->requests = requests;
	pacer->responses = responses;
	pacer_choose_rate(qp);
}

void pacer_set(struct qp *qp, uint32_t kbps, uint32_t burst_bytes)
{
	struct pacer *pacer = &qp->req.pacer;

	qp->attr.rate_limit = kbps;
	pacer_choose_rate(qp);
	pacer->burst_bytes = burst_bytes;
	pacer->free_at = 0;
	if (timer_going(&pacer->timer)) {
		timer_stop(&pacer->timer);
		pacer_fire(&pacer->timer);
	}
}
