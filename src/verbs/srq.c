/* Shared receive queues. */
#include <stdlib.h>

#include "verbs/contexts.h"
#include "verbs/limits.h"
#include "verbs/ops.h"
#include "verbs/recv.h"
#include "verbs/tags.h"
#include "verbs/watch/watch.h"
#include "verbs/xrc.h"

static void raise_event(struct srq *ring, enum ibv_event_type type, struct wakeups *wakeups)
{
	struct verbs_srq *srq = container_of(ring, struct verbs_srq, ring);

	event_raise(&srq->object.context->async,
		    type == IBV_EVENT_SRQ_ERR ? &srq->fatal : &srq->limit, wakeups);
}

static int destroy_srq(struct object *object)
{
	struct verbs_srq *srq = container_of(object, struct verbs_srq, object);
	int err = object_check_unused(object);

	if (err)
		return err;
	if (srq->place.lane)
		srq_leave_lane(&srq->place);
	if (srq->xrcd)
		xrc_release_srq(srq);
	if (srq->cq)
		object_release(&to_cq(srq->cq)->object);
	free(srq->ring.tags);
	srq->cq = NULL;
	srq->ring.tags = NULL;
	object_retire_event(object, &object->context->async, &srq->limit);
	object_retire_event(object, &object->context->async, &srq->fatal);
	watch_free(&srq->watch);
	buffer_free(&srq->buffer);
	wq_set_capacity(&srq->ring.queue, 0);
	object_unpublish(object);
	object_release(&to_pd(srq->ibv.pd)->object);
	object_free(object);
	return 0;
}

static int check_depth(uint32_t max_wr)
{
	return max_wr ? check_limit("SRQ size", "max_wr", max_wr, LIMIT_SRQ_WR)
		      : refuse(EINVAL, "SRQ size refused: max_wr is 0");
}

static enum ibv_srq_type type_of(const struct ibv_srq_init_attr_ex *init)
{
	return init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;
}

static int check_type(const struct ibv_context *context, const struct ibv_srq_init_attr_ex *init)
{
	if (type_of(init) == IBV_SRQT_BASIC)
		return 0;
	if (type_of(init) != IBV_SRQT_TM && type_of(init) != IBV_SRQT_XRC)
		return refuse(EOPNOTSUPP, "create_srq refused: type %d is not supported",
			      init->srq_type);
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_CQ) || !init->cq || init->cq->context != context)
		return refuse(EINVAL, "create_srq refused: this type needs a CQ of its context");
	return type_of(init) == IBV_SRQT_TM ? tags_check_create(init)
					    : xrc_check_srq(context, init);
}

static int check_create(const struct ibv_context *context, const struct ibv_srq_init_attr_ex *init)
{
	if (init->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return refuse(EOPNOTSUPP, "create_srq refused: unknown comp_mask");
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd || init->pd->context != context)
		return refuse(EINVAL, "create_srq refused: it needs a PD of its context");

	int err = check_feature("create_srq", "SRQs", LIMIT_SRQ) ?: check_type(context, init);

	if (!err)
		err = check_depth(init->attr.max_wr);
	return err ?: check_limit("create_srq", "max_sge", init->attr.max_sge, LIMIT_SRQ_SGE);
}

/* For an SRQ with a CQ of its own. Returns false with errno. */
static bool join_lane(struct verbs_srq *srq, const struct ibv_srq_init_attr_ex *init)
{
	struct td *td = to_pd(init->pd)->td;
	lane_set preferred = td && td->lanes ? td->lanes : cq_lanes(init->cq);

	srq->cq = init->cq;
	srq->ring.cq = &to_cq(init->cq)->ring.sink;
	object_use(&to_cq(init->cq)->object);
	if (srq->type == IBV_SRQT_TM && !(srq->ring.tags = tags_new(&init->tm_cap)))
		return false;
	if (verb_result(srq->type == IBV_SRQT_XRC
				? xrc_hold_srq(srq, init->xrcd)
				: srq_join_any_lane(&srq->place, &srq->ring,
						    device_of(init->pd->context), preferred)))
		return false;
	cq_add_lane(init->cq, srq->place.lane);
	if (td && srq->type == IBV_SRQT_TM)
		td->lanes |= lane_as_set(srq->place.lane);
	return true;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	int err = check_create(context, init);
	struct verbs_srq *srq =
		err ? null_with(err)
		    : OBJECT_NEW(context, OBJECT_SRQ, struct verbs_srq, destroy_srq);

	if (!srq)
		return NULL;

	struct work_queue *queue = &srq->ring.queue;
	struct pd *pd = to_pd(init->pd);
	struct srq_shape shape = provider_shape_srq(init->attr.max_wr, init->attr.max_sge);

	recv_queue_shape(queue, shape.max_wr, shape.max_sge);
	srq->type = type_of(init);
	srq->cq_handle = srq->type == IBV_SRQT_BASIC ? 0 : init->cq->handle;
	srq->ring.pd = pd->protection;
	srq->ring.raise = raise_event;
	srq->ibv = (struct ibv_srq){ context,
				     init->srq_context,
				     init->pd,
				     object_handle(),
				     PTHREAD_MUTEX_INITIALIZER,
				     PTHREAD_COND_INITIALIZER,
				     0 };
	event_init(&srq->limit, IBV_EVENT_SRQ_LIMIT_REACHED, &srq->ibv);
	event_init(&srq->fatal, IBV_EVENT_SRQ_ERR, &srq->ibv);
	object_use(&pd->object);
	if (buffer_allocate(&srq->buffer, &srq->object, pd, queue_size(queue), shape.pinned))
		queue->entries = srq->buffer.memory;
	if (!queue->entries || (watching && !watch_srq(srq)) ||
	    (type_of(init) != IBV_SRQT_BASIC && !join_lane(srq, init))) {
		err = errno;
		destroy_srq(&srq->object);
		return null_with(err);
	}
	init->attr.max_wr = shape.max_wr;
	init->attr.max_sge = queue->max_sge;
	object_publish(&srq->object);
	return &srq->ibv;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq_init_attr_ex extended = { init->srq_context, init->attr,
						 IBV_SRQ_INIT_ATTR_PD, .pd = pd };
	struct ibv_srq *srq = create_srq_ex(pd->context, &extended);

	init->attr = extended.attr;
	return srq;
}

/* Swaps `buffer` with the queue's, and moves the entries. The caller holds the lock. */
static void move_queue(struct verbs_srq *srq, struct buffer *buffer, uint32_t capacity)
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

static int modify_locked(struct verbs_srq *srq, struct ibv_srq_attr *attr, int mask,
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

EXPORT int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct verbs_srq *srq = to_srq(ibv);
	struct buffer buffer = { 0 };
	struct srq_shape shape = { .max_wr = 0 };

	int err = context_check_open(ibv->context);

	if (err)
		return verb_result(err);
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return verb_result(refuse(EOPNOTSUPP, "modify_srq refused: unknown mask"));
	if (mask & IBV_SRQ_MAX_WR) {
		if (!(device_limit(LIMIT_FLAGS) & IBV_DEVICE_SRQ_RESIZE))
			return verb_result(refuse(EINVAL,
						  "modify_srq refused: %s cannot resize an SRQ",
						  device_limit_source(LIMIT_FLAGS)));
		if (check_depth(attr->max_wr))
			return verb_result(EINVAL);
		shape = provider_shape_srq(attr->max_wr, srq->ring.queue.max_sge);

		uint32_t depth = round_up_pow2(shape.max_wr);

		if (srq->watch && !watch_grow_srq(srq->watch, depth))
			return verb_result(ENOMEM);
		if (!buffer_allocate(&buffer, &srq->object, to_pd(ibv->pd),
				     (size_t)depth * srq->ring.queue.stride, shape.pinned))
			return errno;
	}
	contexts_take_lock();
	lock_take(&srq->ring.lock, RANK_SRQ);
	err = modify_locked(srq, attr, mask, &buffer, shape.max_wr);
	lock_release(&srq->ring.lock, RANK_SRQ);
	contexts_release_lock();
	buffer_free(&buffer);
	return verb_result(err);
}

EXPORT int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	struct srq *ring = &to_srq(ibv)->ring;

	int err = reentered() ? EDEADLK : context_check_handle(ibv->context) ?: context_check_present(ibv->context);

	if (err)
		return verb_result(err);
	lock_take(&ring->lock, RANK_SRQ);
	*attr = (struct ibv_srq_attr){ wq_capacity(&ring->queue), ring->queue.max_sge,
				       ring->limit };
	lock_release(&ring->lock, RANK_SRQ);
	return 0;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return verb_result(object_destroy(&to_srq(srq)->object));
}

/* `place` is NULL unless `watching`. */
static inline int post_from(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
			    struct ibv_recv_wr **bad_wr, const struct place *place)
{
	struct srq *ring = &to_srq(ibv)->ring;

	int err = reentered() ? EDEADLK : injected_failure(TARGET_POST_SRQ_RECV);

	if (err) {
		*bad_wr = wr;
		return err;
	}
	/* On a card, a message that was sent before this post has already looked for its receive.
	 */
	if (unlikely(strict))
		card_drain();
	lock_take(&ring->lock, RANK_SRQ);
	err = post_recv_chain(&ring->queue, wr, bad_wr);
	if (place)
		watch_receives(to_srq(ibv)->watch, &ring->queue, place);
	lock_release(&ring->lock, RANK_SRQ);
	return err;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post_from(srq, wr, bad_wr, NULL);
}

static COLD int post_srq_recv_watched(struct ibv_srq *srq, struct ibv_recv_wr *wr,
				      struct ibv_recv_wr **bad_wr)
{
	struct place place = PLACE_OF_CALLER();

	return post_from(srq, wr, bad_wr, &place);
}

void srq_set_ops(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->context.ops.post_srq_recv = watching ? post_srq_recv_watched : post_srq_recv;
}
