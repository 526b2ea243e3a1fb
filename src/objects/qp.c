/* Creating and destroying QPs of each kind. */
#include "objects/qp.h"

#include <stdlib.h>

#include "base/sys.h"
#include "device/alarms.h"
#include "engine/tag_matching.h"
#include "objects/flow.h"
#include "objects/multicast.h"
#include "objects/providers/provider.h"
#include "objects/qp_limits.h"

const uint8_t qp_types[QP_KINDS] = {
	[QP_RC] = IBV_QPT_RC,
	[QP_XRC_SEND] = IBV_QPT_XRC_SEND,
	[QP_XRC_RECV] = IBV_QPT_XRC_RECV,
	[QP_DC_INITIATOR] = IBV_QPT_DRIVER,
	[QP_DC_RESPONDER] = IBV_QPT_DRIVER,
	[QP_DC_TARGET] = IBV_QPT_DRIVER,
	[QP_UC] = IBV_QPT_UC,
	[QP_UD] = IBV_QPT_UD,
	[QP_RAW] = IBV_QPT_RAW_PACKET,
	[QP_WORK_QUEUE] = IBV_QPT_RAW_PACKET,
	[QP_RSS] = IBV_QPT_RAW_PACKET,
};

const enum ibv_event_type qp_events[QP_EVENTS] = {
	IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR,   IBV_EVENT_QP_ACCESS_ERR,
	IBV_EVENT_COMM_EST, IBV_EVENT_SQ_DRAINED,   IBV_EVENT_QP_LAST_WQE_REACHED,
	IBV_EVENT_PATH_MIG, IBV_EVENT_PATH_MIG_ERR,
};

static void raise_event(struct qp *engine, enum ibv_event_type type)
{
	if (engine->kind == QP_WORK_QUEUE && type == IBV_EVENT_QP_FATAL)
		type = IBV_EVENT_WQ_FATAL;
	object_raise(&container_of(engine, struct qp_object, engine)->object, type,
		     engine->engine->wakeups);
}

static int allocate_queues(struct qp_object *qp, const struct qp_plan *plan)
{
	struct work_queue *sq = &qp->engine.sq, *rq = &qp->engine.rq;
	struct qp_plan asked = *plan;

	/* A tag matching SRQ takes its QPs' send queues for itself. */
	if (plan_matches_tags(plan))
		asked.cap = (struct ibv_qp_cap){ .max_send_wr = RENDEZVOUS_WQES,
						 .max_send_sge = 1,
						 .max_inline_data = RENDEZVOUS_SIZE };
	if (plan->kind == QP_DC_TARGET)
		asked.cap = (struct ibv_qp_cap){ 0 };
	if (plan->srq)
		asked.cap.max_recv_wr = asked.cap.max_recv_sge = 0;

	struct qp_shape shape = provider_shape_qp(&asked);

	if (plan->srq || kind_only_sends(plan->kind))
		shape.cap.max_recv_wr = shape.cap.max_recv_sge = 0;
	qp->cap = shape.cap;
	wq_set_capacity(sq, shape.cap.max_send_wr);
	sq->max_sge = shape.send_sge;
	qp->most_inline = (uint16_t)shape.inline_bytes;
	qp->max_inline = (uint16_t)(wary() && !provider_is_known() ? shape.cap.max_inline_data
								   : shape.inline_bytes);
	qp->inline_room = (uint16_t)MAX(align_up(shape.inline_bytes, sizeof(struct ibv_sge)),
					sq->max_sge * sizeof(struct ibv_sge));
	qp->max_read_sge = (uint8_t)MIN(sq->max_sge, device_limit(LIMIT_READ_SGE));
	sq->stride = (uint32_t)(sizeof(struct send_wqe) + qp->inline_room +
				align_up(plan->max_tso_header, sizeof(uint64_t)));
	if (plan->kind == QP_DC_INITIATOR)
		sq->stride += sizeof(struct dc_peer);
	if (!plan->srq)
		recv_queue_shape(rq, shape.cap.max_recv_wr, shape.recv_sge);

	size_t recv_size = plan->srq ? plan->srq->ring.queue.stride : queue_size(rq);
	int err = buffer_allocate(&qp->buffer, &qp->object, plan->pd, queue_size(sq) + recv_size,
				  shape.pinned);

	if (err)
		return err;
	sq->entries = qp->buffer.memory;
	rq->entries = sq->entries + queue_size(sq);
	qp->engine.srq_copy = (void *)rq->entries;
	return 0;
}

static void describe(struct qp_object *qp, const struct qp_plan *plan)
{
	struct qp *engine = &qp->engine;

	qp->pd = plan->pd;
	qp->srq = plan->srq;
	qp->blocks_own_multicast = plan->blocks_own_multicast;
	qp->ops = plan_matches_tags(plan) ? 0 : ops_of_kind(plan->kind);
	qp->max_message = (uint32_t)device_limit(LIMIT_MESSAGE);
	qp->max_tso_header = plan->max_tso_header;
	qp->checks_atomics = provider()->checks_atomics_at_post;
	qp->always_flags = plan->signals_all ? WQE_SIGNALLED : 0;
	qp->send_flags = WQE_FENCE | WQE_SIGNALLED | WQE_SOLICITED |
			 (has_ip_offload(plan->kind) ? WQE_CHECKSUM : 0);

	engine->kind = plan->kind;
	engine->who = (struct accessor){ .table = shared_key_table(qp->object.context),
					 .pd = plan->pd->protection };
	engine->srq = plan->srq ? &plan->srq->ring : NULL;
	engine->recv_flags = provider_recv_flags();
	engine->checks_ip = has_ip_offload(plan->kind);
	engine->strips_vlan = plan->strips_vlan;
	engine->raise = raise_event;
	if (plan_matches_tags(plan))
		engine->tagged = &qp->extra->tagged;
	if (plan->kind == QP_DC_INITIATOR) {
		engine->initiator = &qp->extra->initiator;
		engine->initiator->streams = plan->streams.count;
		engine->initiator->most_failed = plan->streams.most_failed;
	}
}

static int provide_responders(struct qp_object *qp, const struct qp_plan *plan)
{
	if (plan->kind != QP_DC_TARGET)
		return 0;

	struct dc_target *target = qp->engine.target = sys_pages(sizeof(*target));

	if (!target)
		return refuse(ENOMEM, "create_qp failed: no memory for a DC target");
	target->key = plan->dc_key;
	target->capacity = DC_RESPONDERS;
	return 0;
}

static void describe_rss(struct qp_object *qp, const struct qp_plan *plan)
{
	struct rss_table *table = plan->rss.table;
	struct rss *rss = &qp->extra->rss;

	*rss = (struct rss){ .fields = plan->rss.fields,
			     .size = table->size,
			     .queues = table->queues };
	memcpy(rss->secret, plan->rss.secret, RSS_KEY_SIZE);
	qp->engine.rss = rss;
	object_depend(&qp->object, &table->object);
}

static int join_lane(struct qp_object *qp, const struct qp_plan *plan)
{
	struct td *td = plan->pd->td;
	/* An SRQ that has a CQ of its own takes the place of the QP's. */
	struct cq_object *recv_cq = plan->srq && plan->srq->cq ? plan->srq->cq : plan->recv_cq;
	lane_set preferred = cq_lanes(recv_cq) ?: cq_lanes(plan->send_cq);

	qp->engine.send_cq = plan->send_cq ? plan->send_cq->sink : NULL;
	qp->engine.recv_cq = recv_cq ? recv_cq->sink : NULL;
	qp->lane = card_join(&qp->engine, qp->object.context->listener.device,
			     td && td->lanes ? td->lanes : preferred);
	if (!qp->lane)
		return errno;
	qp->object.number = qp_number(&qp->engine);
	cq_add_lane(plan->send_cq, qp->lane);
	cq_add_lane(recv_cq, qp->lane);

	uint8_t recv_wakes = cq_wakes(recv_cq, qp->lane);

	lane_set_wakes(qp->lane, &qp->engine, recv_wakes == WAKE_NOBODY ? WAKE_THREAD : recv_wakes,
		       cq_wakes(plan->send_cq, qp->lane));
	if (td)
		td->lanes |= lane_as_set(qp->lane);
	return 0;
}

static int stop_queues(struct object *object)
{
	struct qp_object *qp = container_of(object, struct qp_object, object);
	int err = multicast_leave_all(qp);

	if (err)
		return err;
	if (qp->lane)
		card_remove_qp(qp->lane, &qp->engine);
	/* The program may go on using a QP of a closed context, whose lanes are freed. */
	if (object->context->closing)
		store_release(&qp->lane, lane_adopt_orphan(&qp->engine));
	object_retire_events(object);
	buffer_free(&qp->buffer);
	free(qp->engine.resources);
	if (qp->kind == QP_DC_TARGET) {
		static struct dc_target without_responders;

		sys_unmap(qp->engine.target, sizeof(struct dc_target));
		qp->engine.target = &without_responders;
	}
	wq_set_capacity(&qp->engine.sq, 0);
	gid_use_set(&qp->gid, -1);
	return 0;
}

static int start_queues(struct qp_object *qp, const struct qp_plan *plan)
{
	qp->object.stop = stop_queues;
	object_depend(&qp->object, &plan->pd->object);
	object_depend(&qp->object, OBJECT_OF(plan->send_cq));
	object_depend(&qp->object, OBJECT_OF(plan->recv_cq));
	object_depend(&qp->object, OBJECT_OF(plan->srq));
	describe(qp, plan);
	if (plan->kind == QP_RSS)
		describe_rss(qp, plan);
	return provide_responders(qp, plan) ?: allocate_queues(qp, plan) ?: join_lane(qp, plan);
}

static void raise_target_event(struct xrc_handle *target, enum ibv_event_type type,
			       struct wakeups *wakeups)
{
	object_raise(&container_of(target, struct qp_object, target)->object, type, wakeups);
}

static int close_target(struct object *object)
{
	struct qp_object *qp = container_of(object, struct qp_object, object);

	lane_close_target(qp->lane, &qp->target);
	object_retire_events(object);
	gid_use_set(&qp->gid, -1);
	return 0;
}

static int open_target(struct qp_object *qp, const struct qp_plan *plan)
{
	qp->lane = plan->xrc.domain->lane;
	qp->target = (struct xrc_handle){ .raise = raise_target_event,
					  .domain = plan->xrc.domain->domain,
					  .target = plan->xrc.number };

	int err = lane_open_target(qp->lane, &qp->target, !plan->xrc.exists);

	if (err == EINVAL)
		return refuse(err, "open_qp refused: the XRC domain has no receive QP %#x",
			      plan->xrc.number);
	if (err)
		return refuse(err, "new XRC receive QP refused: %s",
			      err == ENOMEM ? "the host has no number left" : strerrordesc_np(err));
	qp->object.stop = close_target;
	qp->object.number = qp->target.target;
	object_depend(&qp->object, &plan->xrc.domain->object);
	return 0;
}

struct qp_object *qp_object_create(struct builder builder, const struct qp_plan *plan)
{
	int err = qp_check_plan(builder.context, plan);

	if (err)
		return null_with(err);

	bool has_extra =
		plan->kind == QP_RSS || plan->kind == QP_DC_INITIATOR || plan_matches_tags(plan);
	struct qp_object *qp =
		object_new(builder, plan->kind == QP_WORK_QUEUE ? OBJECT_WQ : OBJECT_QP,
			   sizeof(*qp) + (has_extra ? sizeof(*qp->extra) : 0));

	if (!qp)
		return NULL;
	qp->kind = plan->kind;
	if (plan->kind == QP_WORK_QUEUE)
		object_add_events(&qp->object, qp->events,
				  &(enum ibv_event_type){ IBV_EVENT_WQ_FATAL }, 1);
	else
		object_add_events(&qp->object, qp->events, qp_events, QP_EVENTS);
	return object_finish(&qp->object,
			     qp_has_queues(qp) ? start_queues(qp, plan) : open_target(qp, plan));
}
