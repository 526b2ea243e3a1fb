/* Gives such an SRQ its place in a lane, and completes its operations on tags. */
#include "device/srqs.h"

#include "base/log.h"
#include "device/lanes.h"
#include "device/placement.h"
#include "engine/gate/gate.h"
#include "engine/moderation.h"
#include "engine/xrc_responder.h"

static void settle_in(struct lane_srq *place, struct srq *srq, struct lane *lane)
{
	*place = (struct lane_srq){ .lane = lane, .srq = srq };
	wq_take_number(&srq->completions, QUEUE_OF_SRQ);
}

int srq_join_domain(struct lane_srq *place, struct srq *srq, struct lane *lane)
{
	card_lock();
	lane_lock(lane);

	bool fits = lane->occupants < QPS_PER_LANE;

	if (fits) {
		store_relaxed(&lane->occupants, lane->occupants + 1);
		settle_in(place, srq, lane);
		xrc_add_srq(&lane->engine, srq);
		lane_count_network(lane, 1);
	}
	lane_unlock(lane);
	card_unlock();
	return fits ? 0
		    : refuse(ENOMEM,
			     "create_srq refused: the XRC domain and the QPs that run with it have reached %u QPs and SRQs",
			     QPS_PER_LANE);
}

int srq_join_any_lane(struct lane_srq *place, struct srq *srq, uint32_t device, lane_set preferred)
{
	struct lane *lane = card_join(NULL, device, preferred);

	if (!lane)
		return errno;
	settle_in(place, srq, lane);
	return 0;
}

void srq_leave_lane(struct lane_srq *place)
{
	struct lane *lane = place->lane;
	struct srq *srq = place->srq;

	lane_lock(lane);
	lane_drain(lane);
	lane_await_copies(lane);
	if (srq->domain) {
		xrc_remove_srq(&lane->engine, srq);
		lane_count_network(lane, -1);
	}
	moderation_end(&place->delay);
	sink_ops(srq->cq)->withdraw(srq->cq, &srq->completions);
	wq_give_up_number(&srq->completions);
	lane_end_change(lane);
	card_leave(lane);
	place->lane = NULL;
}

void srq_begin_ops(struct lane_srq *place)
{
	lane_lock(place->lane);
	/* A removal that fails must complete after the match that took its tag. */
	lane_await_copies(place->lane);
	gates_settle(&place->lane->engine);
	/* It is held for the completion too, which must come before that of the tag's match. */
	lock_take(&place->srq->lock, RANK_SRQ);
}

void srq_complete_op(struct lane_srq *place, struct cqe *cqe)
{
	struct srq *srq = place->srq;

	cqe->queue = srq->completions.number;
	cqe->position = ++srq->completions.head;
	cqe->of_tag = true;
	if (moderated_push(&place->lane->engine, &place->delay, srq->cq, cqe) || srq->failed)
		return;
	explain("a tag matching SRQ fails: its CQ of %u entries has overrun",
		sink_ops(srq->cq)->capacity(srq->cq));
	srq->failed = true;
	srq->raise(srq, IBV_EVENT_SRQ_ERR, &place->lane->wakeups);
}

void srq_end_ops(struct lane_srq *place)
{
	lock_release(&place->srq->lock, RANK_SRQ);
	lane_end_change(place->lane);
}
