/*
 * The engine's trace points, for --trace. Each costs one branch while that is off, and none changes
 * what the engine does. Every front end's requests pass them.
 */
#pragma once

#include "base/trace.h"
#include "engine/state.h"

void tracing_departure(const struct qp *qp);
void tracing_done(const struct qp *qp, uint32_t first, uint32_t count, enum ibv_wc_status status);
void tracing_small_arrival(const struct qp *qp);
void tracing_no_receive(const struct qp *qp, const struct packet *packet);
void tracing_arrival(const struct qp *qp, const struct packet *packet);
void tracing_receive(const struct qp *qp, const struct cqe *cqe);

/*
 * Only while the trace is on. The WQEs that are new since the last call were posted at `ticks`, and
 * the fast path has just sent the last `small` of those that have begun.
 */
void trace_posts(struct qp *qp, uint64_t ticks, uint32_t small);

/* A packet of the WQE at req.next has left, and the PSNs have yet to move past it. */
static inline void trace_departure(const struct qp *qp)
{
	if (trace_is_on())
		tracing_departure(qp);
}

/* The fast path's WQEs from `first` up to sq.tail have completed. */
static inline void trace_small_done(const struct qp *qp, uint32_t first)
{
	if (trace_is_on())
		tracing_done(qp, first, qp->sq.tail - first, IBV_WC_SUCCESS);
}

/* The fast path is about to execute the packet that the QP expects. */
static inline void trace_small_arrival(const struct qp *qp)
{
	if (trace_is_on())
		tracing_small_arrival(qp);
}

/* The WQE at sq.tail is about to complete. */
static inline void trace_done(const struct qp *qp, enum ibv_wc_status status)
{
	if (trace_is_on())
		tracing_done(qp, qp->sq.tail, 1, status);
}

/* A request's packet is about to be executed. */
static inline void trace_arrival(const struct qp *qp, const struct packet *packet)
{
	if (trace_is_on())
		tracing_arrival(qp, packet);
}

/* Before the completion goes to its sink. */
static inline void trace_receive(const struct qp *qp, const struct cqe *cqe)
{
	if (trace_is_on())
		tracing_receive(qp, cqe);
}

static inline void trace_no_receive(const struct qp *qp, const struct packet *packet)
{
	if (trace_is_on())
		tracing_no_receive(qp, packet);
}

/* A wait for a receive may last for hours, and must not push all else out of the trace. */
#define REFUSALS_PER_EVENT 1024

static inline void trace_refused(const struct qp *qp)
{
	if (!qp->req.one_at_a_time || qp->req.rnr_waits % REFUSALS_PER_EVENT == 0)
		trace_mark(TRACE_REFUSED, .subject = qp_number(qp), .number = qp->sq.tail);
}

static inline void qp_set_state(struct qp *qp, enum ibv_qp_state state)
{
	if (state != qp->state)
		trace_mark(TRACE_STATE, .subject = qp_number(qp), .number = qp->dest_qp,
			   .length = qp->kind, .detail = state);
	store_relaxed(&qp->state, state);
}
