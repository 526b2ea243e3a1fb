#include "workload.h"

#include "engine/qp.h"
#include "holds.h"
#include "requests.h"

static bool post_receives(struct end *end)
{
	struct work_queue *queue = end->inbox->queue;
	uint32_t wanted = (uint32_t)any_scale(1, MAX_DEPTH);
	uint32_t posted = 0;

	for (struct recv_wqe *wqe;
	     posted < wanted && !end->broken && (wqe = wq_reserve(queue, queue->head)); posted++) {
		receive_invent(end, wqe);
		queue->head++;
	}
	return posted;
}

/* The last requests wait for the calm, to show that the QP works after the storm. */
static bool waits_for_calm(const struct end *end)
{
	return end->posted + end->held_back >= end->planned && end->posted < end->planned &&
	       world.now < cluster.settled_at && !end->broken;
}

static bool post_sends(struct end *end)
{
	struct work_queue *queue = &end->qp.sq;
	uint32_t wanted = (uint32_t)any_scale(1, 16);
	uint32_t posted = 0;

	for (struct send_wqe *wqe; posted < wanted && end->posted < end->planned &&
				   !waits_for_calm(end) && (wqe = wq_reserve(queue, queue->head));
	     posted++) {
		request_invent(end, wqe);
		queue->head++;
		if (one_in(2))
			end_doorbell(end);
	}
	if (posted)
		end_doorbell(end);
	return posted;
}

static void resume(struct end *end)
{
	end->paused_at = NOT_PAUSED;
	end->drained = end->flushing = false;
	end_modify(end, IBV_QPS_RTS, 0);
}

static void meddle(struct end *end)
{
	if (one_in(2)) {
		end->attr.rate_limit = one_in(3) ? 0 : (uint32_t)any_scale(20000, 10000000);
		end_modify(end, IBV_QPS_RTS, IBV_QP_RATE_LIMIT);
	} else {
		end->paused_at = end->posted;
		end_modify(end, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
	}
}

/* Returns whether it changed the QP. */
static bool tend(struct end *end)
{
	struct ibv_qp_attr seen;

	qp_query(&end->qp, &seen);

	bool drained = seen.qp_state == IBV_QPS_SQD && end->drained;

	if (drained && one_in(3)) {
		/* The peer is still at work, so the responder's rings move while in use. */
		end->attr.max_dest_rd_atomic = MAX_RD_ATOMIC;
		end_modify(end, IBV_QPS_SQD, IBV_QP_MAX_DEST_RD_ATOMIC);
	} else if (drained || (seen.qp_state == IBV_QPS_SQE && end->completed == end->posted)) {
		resume(end);
	} else if (seen.qp_state == IBV_QPS_RTS && end->completed < end->planned && one_in(40)) {
		meddle(end);
	} else {
		return false;
	}
	return true;
}

void workload_act(struct end *end)
{
	if (end->wake_at > world.now)
		return;
	end->wake_at = NEVER;

	bool busy = post_receives(end);

	if (end->has_run) {
		busy |= tend(end);
		busy |= post_sends(end);
	}
	holds_consider(end);
	if (busy)
		end_wake(end);
	if (cluster.in_memory)
		process_choose_habit(&end->host->process);
}

bool workload_done(const struct end *end)
{
	if (end->has_run)
		return end->completed == end->planned;
	return end->phase >= PHASE_LEAVING ||
	       (end->phase == PHASE_IDLE && !end->is_client && end->peer->phase >= PHASE_LEAVING);
}

void workload_begin(void)
{
	requests_begin();
	for_each_end(end) {
		end->planned = one_in(8) ? 0 : between(4, MAX_REQUESTS);
		end->held_back = between(0, end->planned / 4);
		end->flaw_at = one_in(is_reliable(end) ? 5 : 2)
				       ? between(end->planned / 3, end->planned)
				       : MAX_REQUESTS;
		end->paused_at = NOT_PAUSED;
		end->longest_pause = any_scale(10 * MICROSECOND, 3 * MILLISECOND);
		end->wake_at = world.now;
	}
}
