/* Creating, resizing and destroying CQs. */
#include "objects/cq.h"

#include "device/alarms.h"
#include "objects/providers/provider.h"

/* How long destroying a CQ waits for a sender that has claimed its alarm, and has yet to ring. */
#define LAST_RING_TRIES 100
#define LAST_RING_NAP MILLISECOND

static void raise_overdue(struct cq_object *cq, struct wakeups *wakeups)
{
	struct alarm *alarm = cq->listener.alarm;

	event_queue_hear(&cq->channel->events);
	if (alarm_is_owed(alarm) && atomic_swap(&alarm->owed, 0))
		event_raise(&cq->channel->events, &cq->completion, wakeups);
}

static void notify(struct cq *ring, enum cq_event event, struct wakeups *wakeups)
{
	struct cq_object *cq = container_of(ring, struct cq_object, ring);

	if (event == CQ_EVENT_OVERRUN) {
		explain("a CQ has overrun: a completion came while all of its %u entries were waiting to be polled",
			ring->capacity);
		object_raise(&cq->object, IBV_EVENT_CQ_ERR, wakeups);
	} else if (event == CQ_EVENT_CLAIMED) {
		event_queue_stir(&cq->channel->events);
	} else if (event == CQ_EVENT_OVERDUE) {
		raise_overdue(cq, wakeups);
	} else if (cq->channel) {
		event_raise(&cq->channel->events, &cq->completion, wakeups);
	}
}

static void take_alarm(struct cq_object *cq, struct lane *lane)
{
	struct alarm *alarm = lane_take_alarm(lane);

	cq->listener = (struct alarm_listener){ .alarm = alarm, .event = &cq->completion };
	if (alarm && event_listen(&cq->channel->events, &cq->listener)) {
		cq_set_alarm(&cq->ring, alarm);
		atomic_add(&cq->channel->alarms, 1);
	} else if (alarm) {
		lane_return_alarm(lane, alarm);
	}
}

/* A ring that came later would make the descriptor readable, with no event. */
static void give_up_alarm(struct cq_object *cq)
{
	struct alarm *alarm = cq->ring.alarm;

	cq_set_alarm(&cq->ring, NULL);
	for (int try = 0; try < LAST_RING_TRIES && alarm_is_owed(alarm); try++) {
		if (try)
			sys_sleep(LAST_RING_NAP);
		event_queue_hear(&cq->channel->events);
	}
	event_stop_listening(&cq->channel->events, &cq->listener);
	lane_return_alarm(cq->alarm_lane, alarm);
	atomic_add(&cq->channel->alarms, -1);
}

uint8_t cq_wakes(struct cq_object *cq, struct lane *lane)
{
	struct lane *nobody = NULL;

	/* These need each completion when it is due, and not when the program comes for it. With
	 * --mlx5dv, any CQ may come to be read without a verb. */
	if (!cq || cq->sink != &cq->ring.sink || cq->ring.clock || wary() || settings_get()->mlx5dv)
		return WAKE_THREAD;
	if (!cq->channel)
		return WAKE_NOBODY;
	if (__atomic_compare_exchange_n(&cq->alarm_lane, &nobody, lane, false, __ATOMIC_SEQ_CST,
					__ATOMIC_RELAXED))
		take_alarm(cq, lane);

	const struct alarm *alarm = load_acquire(&cq->ring.alarm);

	return alarm && load_relaxed(&cq->alarm_lane) == lane ? (uint8_t)alarm->name : WAKE_THREAD;
}

static int stop(struct object *object)
{
	struct cq_object *cq = container_of(object, struct cq_object, object);

	object_retire_events(object);
	if (cq->ring.alarm)
		give_up_alarm(cq);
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
	if (load_acquire(&cq->object.addition))
		return refuse(
			EOPNOTSUPP,
			"resize_cq refused: mlx5dv_init_obj() has given its ring to the program");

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
