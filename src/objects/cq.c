/* Creating, resizing and destroying CQs. */
#include "objects/cq.h"

#include "objects/providers/provider.h"

static void notify(struct cq *ring, enum cq_event event, struct wakeups *wakeups)
{
	struct cq_object *cq = container_of(ring, struct cq_object, ring);

	if (event == CQ_EVENT_OVERRUN) {
		explain("a CQ has overrun: a completion came while all of its %u entries were waiting to be polled",
			ring->capacity);
		object_raise(&cq->object, IBV_EVENT_CQ_ERR, wakeups);
	} else if (cq->channel)
		event_raise(&cq->channel->events, &cq->completion, wakeups);
}

static int stop(struct object *object)
{
	struct cq_object *cq = container_of(object, struct cq_object, object);

	object_retire_events(object);
	if (cq->channel)
		object_retire_event(object, &cq->channel->events, &cq->completion);
	lock_take(&object->context->lock, RANK_OBJECTS);
	cq->stopped = true;
	lock_release(&object->context->lock, RANK_OBJECTS);
	if (cq->channel)
		atomic_add(cq->channel->users, -1);
	buffer_free(&cq->buffer);
	cq->ring.tail = cq->ring.head;
	cq->lanes = 0;
	return 0;
}

static int check_size(int32_t size)
{
	if (size < 1)
		return refuse(EINVAL, "CQ size refused: cqe is %d, and must be at least 1", size);
	return check_limit("CQ size", "cqe", (uint64_t)size, LIMIT_CQE);
}

static uint32_t capacity_for(uint32_t size)
{
	return round_up_pow2(size + 1) - 1;
}

static int allocate_ring(struct buffer *buffer, const struct cq_object *cq, struct cq_shape shape)
{
	return buffer_allocate(buffer, &cq->object, cq->parent_domain,
			       ((size_t)capacity_for(shape.cqe) + 1) * sizeof(struct cqe),
			       shape.pinned);
}

static int start_ring(struct cq_object *cq, const struct cq_plan *plan)
{
	struct cq_shape shape = provider_shape_cq(cq->asked);
	int err = allocate_ring(&cq->buffer, cq, shape);

	cq->size = shape.cqe;
	cq_init(&cq->ring, cq->buffer.memory, capacity_for(shape.cqe));
	cq->ring.clock = plan->has_timestamps ? sys_now : NULL;
	cq->ring.ignore_overrun = plan->ignores_overrun;
	cq->ring.notify = notify;
	/* The lock of a batch of polls is what shows a missing ibv_end_poll(). */
	cq->single_threaded =
		!wary() && (plan->single_threaded || (cq->parent_domain && cq->parent_domain->td));
	return err;
}

struct cq_object *cq_object_create(struct builder builder, const struct cq_plan *plan)
{
	int err = check_size(plan->size);
	struct cq_object *cq = err ? null_with(err) : object_new(builder, OBJECT_CQ, sizeof(*cq));

	if (!cq)
		return NULL;
	cq->object.stop = stop;
	cq->sink = plan->sink ? plan->sink : &cq->ring.sink;
	cq->channel = plan->channel;
	cq->parent_domain = plan->parent_domain;
	cq->size = cq->asked = (uint32_t)plan->size;
	event_init(&cq->completion, 0, object_handle(&cq->object));
	object_add_events(&cq->object, &cq->overrun, &(enum ibv_event_type){ IBV_EVENT_CQ_ERR }, 1);
	object_depend(&cq->object, OBJECT_OF(plan->parent_domain));
	if (cq->channel)
		atomic_add(cq->channel->users, 1);
	return object_finish(&cq->object, plan->sink ? 0 : start_ring(cq, plan));
}

int cq_object_resize(struct cq_object *cq, int32_t size)
{
	struct buffer buffer;
	int err = context_check_open(cq->object.context)
			  ?: check_feature("resize_cq", "way to resize a CQ", LIMIT_CQ_RESIZE);

	if (err || (err = check_size(size)))
		return err;

	struct cq_shape shape = provider_shape_cq((uint32_t)size);

	err = allocate_ring(&buffer, cq, shape);
	if (err)
		return err;
	contexts_take_lock();

	bool moved = cq_move(&cq->ring, buffer.memory, capacity_for(shape.cqe), (uint32_t)size);
	struct buffer unused = moved ? cq->buffer : buffer;

	if (moved) {
		cq->buffer = buffer;
		store_relaxed(&cq->size, shape.cqe);
	}
	contexts_release_lock();
	buffer_free(&unused);
	return moved ? 0
		     : refuse(EINVAL, "resize_cq refused: it holds more than %d completions", size);
}

void cq_add_lane(struct cq_object *cq, const struct lane *lane)
{
	if (cq)
		atomic_or(&cq->lanes, lane_as_set(lane));
	if (cq && cq->channel)
		atomic_or(&cq->channel->lanes, lane_as_set(lane));
}
