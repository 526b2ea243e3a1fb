/* Creating, resizing and destroying SRQs. */
#include "objects/srq.h"

#include <stdlib.h>

#include "objects/providers/provider.h"
#include "queue/tag_list.h"

static void raise_event(struct srq *ring, enum ibv_event_type type, struct wakeups *wakeups)
{
	object_raise(&container_of(ring, struct srq_object, ring)->object, type, wakeups);
}

static int stop(struct object *object)
{
	struct srq_object *srq = container_of(object, struct srq_object, object);

	if (srq->place.lane)
		srq_leave_lane(&srq->place);
	free(srq->ring.tags);
	srq->ring.tags = NULL;
	object_retire_events(object);
	buffer_free(&srq->buffer);
	wq_set_capacity(&srq->ring.queue, 0);
	return 0;
}

static int check_depth(uint32_t max_wr)
{
	return max_wr ? check_limit("SRQ size", "max_wr", max_wr, LIMIT_SRQ_WR)
		      : refuse(EINVAL, "SRQ size refused: max_wr is 0");
}

static int check_tags(const struct ibv_tm_cap *cap)
{
	if (check_feature("create_srq", "tag matching", LIMIT_TAGS))
		return EOPNOTSUPP;
	if (!cap->max_num_tags || !cap->max_ops)
		return refuse(
			EINVAL,
			"create_srq refused: tag matching needs a tm_cap with room for tags and operations");
	return check_limit("create_srq", "max_num_tags", cap->max_num_tags, LIMIT_TAGS)
		       ?: check_limit("create_srq", "max_ops", cap->max_ops, LIMIT_QP_WR);
}

static int check_type(const struct context *context, const struct srq_plan *plan)
{
	if (plan->type == IBV_SRQT_BASIC)
		return 0;
	if (plan->type != IBV_SRQT_TM && plan->type != IBV_SRQT_XRC)
		return refuse(EOPNOTSUPP, "create_srq refused: type %d is not supported",
			      plan->type);
	if (!belongs_to(plan->cq, context))
		return refuse(EINVAL, "create_srq refused: this type needs a CQ of its context");
	return plan->type == IBV_SRQT_TM ? check_tags(&plan->tags)
					 : xrcd_check("create_srq", context, plan->xrcd);
}

static int check_plan(const struct context *context, const struct srq_plan *plan)
{
	if (!belongs_to(plan->pd, context))
		return refuse(EINVAL, "create_srq refused: it needs a PD of its context");

	int err = check_feature("create_srq", "SRQs", LIMIT_SRQ) ?: check_type(context, plan);

	/* libmlx5 takes a size of 0 too. */
	if (!err && (plan->max_wr || !settings_get()->mlx5dv))
		err = check_depth(plan->max_wr);
	return err ?: check_limit("create_srq", "max_sge", plan->max_sge, LIMIT_SRQ_SGE);
}

static int start_matching(struct srq_object *srq, const struct ibv_tm_cap *cap)
{
	struct td *td = srq->pd->td;
	struct tag_list *list =
		calloc(1, sizeof(*list) + cap->max_num_tags * sizeof(struct tag_entry));

	if (!list)
		return ENOMEM;
	tag_list_init(list, cap->max_num_tags);
	list->max_ops = cap->max_ops;
	srq->ring.tags = list;

	int err = srq_join_any_lane(&srq->place, &srq->ring, srq->object.context->listener.device,
				    td && td->lanes ? td->lanes : cq_lanes(srq->cq));

	if (!err && td)
		td->lanes |= lane_as_set(srq->place.lane);
	return err;
}

static int join_domain(struct srq_object *srq, struct xrcd *xrcd)
{
	srq->ring.domain = xrcd->domain;
	srq->ring.recv_flags = provider_recv_flags();
	shared_key_table(srq->object.context);
	object_depend(&srq->object, &xrcd->object);
	/* Another process may connect the receive QPs, so the peers are not known here. */
	return card_open_all_senders() ?: srq_join_domain(&srq->place, &srq->ring, xrcd->lane);
}

static int start(struct srq_object *srq, const struct srq_plan *plan)
{
	struct work_queue *queue = &srq->ring.queue;
	struct srq_shape shape = provider_shape_srq(MAX(plan->max_wr, 1), plan->max_sge);

	recv_queue_shape(queue, shape.max_wr, shape.max_sge);

	int err = buffer_allocate(&srq->buffer, &srq->object, plan->pd, queue_size(queue),
				  shape.pinned);

	queue->entries = srq->buffer.memory;
	if (err || plan->type == IBV_SRQT_BASIC)
		return err;
	srq->cq = plan->cq;
	srq->ring.cq = plan->cq->sink;
	object_depend(&srq->object, &plan->cq->object);
	err = plan->type == IBV_SRQT_XRC ? join_domain(srq, plan->xrcd)
					 : start_matching(srq, &plan->tags);
	if (!err)
		cq_add_lane(plan->cq, srq->place.lane);
	return err;
}

struct srq_object *srq_object_create(struct builder builder, const struct srq_plan *plan)
{
	static const enum ibv_event_type types[] = { IBV_EVENT_SRQ_LIMIT_REACHED,
						     IBV_EVENT_SRQ_ERR };
	int err = check_plan(builder.context, plan);
	struct srq_object *srq =
		err ? null_with(err) : object_new(builder, OBJECT_SRQ, sizeof(*srq));

	if (!srq)
		return NULL;
	srq->object.stop = stop;
	srq->type = plan->type;
	srq->pd = plan->pd;
	srq->ring.pd = plan->pd->protection;
	srq->ring.raise = raise_event;
	object_add_events(&srq->object, srq->events, types, ARRAY_SIZE(srq->events));
	object_depend(&srq->object, &plan->pd->object);
	return object_finish(&srq->object, start(srq, plan));
}

/* Swaps `buffer` with the queue's, and moves the entries. The caller holds the lock. */
static void move_queue(struct srq_object *srq, struct buffer *buffer, uint32_t capacity)
{
	struct work_queue *queue = &srq->ring.queue;
	struct work_queue old = *queue;
	struct buffer old_buffer = srq->buffer;

	queue->entries = buffer->memory;
	wq_set_capacity(queue, capacity);
	for (uint32_t at = old.tail; at != old.head; at++)
		memcpy(wq_at(queue, at), wq_at(&old, at), queue->stride);
	srq->buffer = *buffer;
	*buffer = old_buffer;
}

static int modify_locked(struct srq_object *srq, struct ibv_srq_attr *attr, int mask,
			 struct buffer *buffer, uint32_t new_capacity)
{
	struct work_queue *queue = &srq->ring.queue;
	uint32_t capacity = mask & IBV_SRQ_MAX_WR ? new_capacity : wq_capacity(queue);
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->ring.limit;

	if (limit > capacity)
		return refuse(EINVAL, "modify_srq refused: the limit of %u exceeds the size of %u",
			      limit, capacity);
	if (mask & IBV_SRQ_MAX_WR) {
		if (queue->head - queue->tail > attr->max_wr)
			return refuse(EINVAL, "modify_srq refused: it holds more than %u requests",
				      attr->max_wr);
		move_queue(srq, buffer, capacity);
		attr->max_wr = capacity;
	}
	srq->ring.limit = limit;
	return 0;
}

/* Allocates the memory for a new size, and gives its `capacity`. */
static int prepare_resize(struct srq_object *srq, uint32_t max_wr, struct buffer *buffer,
			  uint32_t *capacity)
{
	if (!(device_limit(LIMIT_FLAGS) & IBV_DEVICE_SRQ_RESIZE))
		return refuse(EINVAL, "modify_srq refused: %s cannot resize an SRQ",
			      device_limit_source(LIMIT_FLAGS));
	if (check_depth(max_wr))
		return EINVAL;

	struct srq_shape shape = provider_shape_srq(max_wr, srq->ring.queue.max_sge);
	uint32_t depth = round_up_pow2(shape.max_wr);

	*capacity = shape.max_wr;
	if (inspector && !inspector->srq_grows(srq, depth))
		return ENOMEM;
	return buffer_allocate(buffer, &srq->object, srq->pd,
			       (size_t)depth * srq->ring.queue.stride, shape.pinned);
}

int srq_object_modify(struct srq_object *srq, struct ibv_srq_attr *attr, int mask)
{
	struct buffer buffer = { .memory = NULL };
	uint32_t capacity = 0;
	int err = context_check_open(srq->object.context);

	if (!err && mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		err = refuse(EOPNOTSUPP, "modify_srq refused: unknown mask");
	if (!err && mask & IBV_SRQ_MAX_WR)
		err = prepare_resize(srq, attr->max_wr, &buffer, &capacity);
	if (err)
		return err;
	contexts_take_lock();
	lock_take(&srq->ring.lock, RANK_SRQ);
	err = modify_locked(srq, attr, mask, &buffer, capacity);
	lock_release(&srq->ring.lock, RANK_SRQ);
	contexts_release_lock();
	buffer_free(&buffer);
	return err;
}

int srq_object_query(struct srq_object *srq, struct ibv_srq_attr *attr)
{
	struct srq *ring = &srq->ring;
	int err = context_check_usable(srq->object.context);

	if (err)
		return err;
	lock_take(&ring->lock, RANK_SRQ);
	*attr = (struct ibv_srq_attr){ .max_wr = wq_capacity(&ring->queue),
				       .max_sge = ring->queue.max_sge,
				       .srq_limit = ring->limit };
	lock_release(&ring->lock, RANK_SRQ);
	return 0;
}
