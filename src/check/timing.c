/* Whatever the lane takes before a verb has returned was sent without knowing of that verb. */
#include "check/timing.h"

NOINLINE void check_recv_in_time(struct qp_object *qp, uint32_t first)
{
	const struct qp *engine = &qp->engine;
	/* A reliable sender tries again unless it was told not to. Both ends are mostly set alike.
	 */
	bool is_lost = !qp_is_reliable(engine) || !engine->attr.rnr_retry;

	if (engine->state != IBV_QPS_RTS || !is_lost || qp_has_frames(engine))
		return;
	lane_take_arrivals(qp->lane);
	if (engine->state == IBV_QPS_RTS && (engine->rq.tail != first || engine->resp.recv))
		forgiven("%s: a receive was posted after its message had arrived",
			 OBJECT_TEXT(&qp->object));
}

NOINLINE void check_armed_in_time(struct cq_object *cq)
{
	card_drain_lanes(load_relaxed(&cq->lanes));
	store_relaxed(&cq->armed_late, load_relaxed(&cq->ring.arm) == CQ_UNARMED);
}

NOINLINE void check_event_was_due(struct cq_object *cq)
{
	if (load_relaxed(&cq->armed_late))
		finding(FINDING_STRICT,
			"%s: it was armed after a completion had arrived, and not polled before the wait for its event; a ConnectX forgives that, but Soft-RoCE and --strict do not",
			OBJECT_TEXT(&cq->object));
	store_relaxed(&cq->armed_late, false);
}
