/* The sinks that write completions into rings. */
#include "mlx5/ring_cq.h"

#include <stdlib.h>

#include "check/watch/watch.h"
#include "device/polling.h"
#include "mlx5/cqe.h"
#include "mlx5/ring_contents.h"
#include "mlx5/sends.h"

/*
 * The first request for an event may be all zeros, as a fresh record is. So a record begins with
 * this, which no request can be.
 */
#define NEVER_ARMED UINT32_MAX
/* The record lies in a line of its own, behind the register. */
#define CONTROL_BYTES (2 * CACHE_LINE)

/* Those of a CQ of the verbs. They are the same for each. */
static const struct completion_sink_ops *verbs_ops;

/* How far `count` is past an index of which the program has given 24 bits. */
static int32_t lead_over(uint32_t count, uint32_t index)
{
	return (int32_t)((count - index) << 8) / 256;
}

/* The doorbell thread asks again at each look, so this needs no timer. The lock is held. */
static bool is_held_back(struct ring_cq *ring, uint32_t waiting)
{
	if (likely(!load_relaxed(&ring->cq->ring.moderation.period)))
		return false;

	struct cq_moderation moderation = cq_moderation_of(&ring->cq->ring);
	nanos now = sys_now();

	if (!ring->held_since)
		ring->held_since = now;
	return waiting < moderation.count &&
	       now - ring->held_since < moderation.period * MICROSECOND;
}

/*
 * A request names the first completion that the program has not seen, so one that is there already
 * raises the event too. The lock is held.
 */
static bool event_is_due(struct ring_cq *ring, uint32_t request)
{
	uint32_t end = request & MLX5_CQ_DB_REQ_NOT_SOL ? ring->solicited_end : ring->produced;
	int32_t unseen = lead_over(ring->produced, request);

	if (request == ring->answered_arm || unseen <= 0 ||
	    ring->produced - end >= (uint32_t)unseen || is_held_back(ring, (uint32_t)unseen))
		return false;
	ring->held_since = 0;
	store_relaxed(&ring->answered_arm, request);
	return true;
}

static bool answer(struct doorbell *doorbell)
{
	struct ring_cq *ring = container_of(doorbell, struct ring_cq, doorbell);
	struct wakeups wakeups = { .count = 0 };
	struct record record;

	if (!record_peek(ring->record, &record) ||
	    record.words[RECORD_ARM] == load_relaxed(&ring->answered_arm))
		return false;
	lock_take(&ring->lock, RANK_RINGS);

	bool due = event_is_due(ring, record.words[RECORD_ARM]);

	lock_release(&ring->lock, RANK_RINGS);
	if (due) {
		ring->notify(ring, CQ_EVENT_COMPLETION, &wakeups);
		lock_take(&ring->lock, RANK_RINGS);
		unlock_and_wake(&ring->lock, RANK_RINGS, &wakeups);
	}
	return due;
}

/* A record in GPU memory is seen late, so it proves no overrun. */
static bool is_full(const struct ring_cq *ring, const struct record *record)
{
	return !mirror_has_record(ring->memory.mirror) && !ring->ignores_overrun &&
	       !ring->collapsed &&
	       ((ring->produced - record->words[RECORD_CONSUMED]) & NUMBER_MASK) >= ring->count;
}

/* The lock is held. Returns false if the ring's memory is gone. */
static bool write_entry(struct ring_cq *ring, const struct cqe *cqe, struct mlx5_cqe64 *entry)
{
	size_t index = ring->collapsed ? 0 : ring->produced & (ring->count - 1);

	entry->op_own |= !!(ring->produced & ring->count);
	/* An entry of 128 bytes has these in its second half. */
	if (!span_write(ring->entries, (index + 1) * ring->entry_bytes - sizeof(*entry), entry,
			sizeof(*entry)))
		return false;
	ring->produced++;
	if (cqe->solicited || cqe->wc.status)
		ring->solicited_end = ring->produced;
	cq_counter_publish(ring);
	mirror_note_entry(ring->memory.mirror);
	return true;
}

/* Nobody tells us when the program reads a ring, so a request is over once its entry is there. */
static void begin_taking(struct ring_cq *ring, const struct cqe *cqe, struct mlx5_cqe64 *entry)
{
	struct work_queue *queue = wq_by_number(cqe->queue);

	if (queue->role == QUEUE_SENDS)
		sends_complete(container_of(queue, struct qp_object, engine.sq), cqe);
	cqe_translate(cqe, entry);
	if (unlikely(watching))
		watch_completion(cqe);
	store_relaxed(&queue->retired, cqe->position);
	lock_take(&ring->lock, RANK_RINGS);
}

static void end_taking(struct ring_cq *ring, const struct record *record, struct wakeups *wakeups)
{
	bool due = event_is_due(ring, record->words[RECORD_ARM]);

	lock_release(&ring->lock, RANK_RINGS);
	if (due)
		ring->notify(ring, CQ_EVENT_COMPLETION, wakeups);
	doorbells_expect();
}

static void report_overrun(const struct ring_cq *ring)
{
	if (checking)
		finding(FINDING_QUEUE,
			"%s: its ring of %u entries was overrun: by its doorbell record, the program had consumed none of them",
			OBJECT_TEXT(&ring->cq->object), ring->count);
}

static COLD enum cq_outcome overflow(struct ring_cq *ring, bool full, struct wakeups *wakeups)
{
	bool first = !ring->overrun;

	ring->overrun = true;
	lock_release(&ring->lock, RANK_RINGS);
	if (!first)
		return CQ_OVERRUN;
	if (full) {
		explain("CQ %#x has overrun: by its doorbell record, none of its %u entries has been consumed",
			ring->number, ring->count);
		report_overrun(ring);
	} else {
		explain("CQ %#x has failed: the memory of its ring is gone", ring->number);
	}
	ring->notify(ring, CQ_EVENT_OVERRUN, wakeups);
	return CQ_OVERRUN;
}

static enum cq_outcome take(struct completion_sink *sink, const struct cqe *cqe,
			    struct wakeups *wakeups)
{
	struct ring_cq *ring = container_of(sink, struct ring_cq, sink);
	struct mlx5_cqe64 entry;
	struct record record;

	begin_taking(ring, cqe, &entry);
	if (ring->overrun || !record_read(ring->record, &record))
		return overflow(ring, false, wakeups);
	if (is_full(ring, &record))
		return overflow(ring, true, wakeups);
	if (!write_entry(ring, cqe, &entry))
		return overflow(ring, false, wakeups);
	end_taking(ring, &record, wakeups);
	return CQ_PUSHED;
}

/* The doorbell thread ends a ring's delays, and its entries are the program's to clear away. */
static void end_no_delay(struct completion_sink *sink, struct wakeups *wakeups)
{
	(void)sink, (void)wakeups;
}

static uint32_t withdraw_none(struct completion_sink *sink, const struct work_queue *queue)
{
	(void)sink, (void)queue;
	return 0;
}

static nanos no_period(const struct completion_sink *sink)
{
	(void)sink;
	return 0;
}

static uint32_t capacity_of(const struct completion_sink *sink)
{
	return container_of(sink, struct ring_cq, sink)->count;
}

static void describe(struct completion_sink *sink, struct cq_contents *contents)
{
	ring_describe(container_of(sink, struct ring_cq, sink), contents);
}

/* Makes room in the verbs' entries, which a program that polls the ring never takes. */
static void forget_oldest(struct cq *own)
{
	lock_take(&own->pop_lock, RANK_CQ_POP);
	if (cq_peek(own) && cq_count(own) == own->capacity)
		store_release(&own->tail, own->tail + 1);
	lock_release(&own->pop_lock, RANK_CQ_POP);
}

/* Such a CQ has overrun only if the program has consumed neither kind of entry. */
static enum cq_outcome take_for_both(struct completion_sink *sink, const struct cqe *cqe,
				     struct wakeups *wakeups)
{
	struct cq_object *cq = container_of(sink, struct cq_object, ring.sink);
	struct ring_cq *ring = ring_of_cq(cq);
	struct record record = { .words[RECORD_ARM] = NEVER_ARMED };
	struct mlx5_cqe64 entry;

	begin_taking(ring, cqe, &entry);
	record_read(ring->record, &record);
	if (cq_count(&cq->ring) == cq->ring.capacity && !ring->overrun && !is_full(ring, &record))
		forget_oldest(&cq->ring);
	if (!ring->overrun &&
	    cq_count(&cq->ring) - load_relaxed(&cq->ring.withdrawn) == cq->ring.capacity) {
		ring->overrun = true;
		report_overrun(ring);
	}
	if (!ring->overrun)
		write_entry(ring, cqe, &entry);

	enum cq_outcome outcome = load_relaxed(&verbs_ops)->take(sink, cqe, wakeups);

	end_taking(ring, &record, wakeups);
	return outcome;
}

static void end_delay_for_verbs(struct completion_sink *sink, struct wakeups *wakeups)
{
	load_relaxed(&verbs_ops)->end_delay(sink, wakeups);
}

static uint32_t withdraw_for_verbs(struct completion_sink *sink, const struct work_queue *queue)
{
	return load_relaxed(&verbs_ops)->withdraw(sink, queue);
}

static nanos period_for_verbs(const struct completion_sink *sink)
{
	return load_relaxed(&verbs_ops)->period(sink);
}

static uint32_t capacity_for_verbs(const struct completion_sink *sink)
{
	return load_relaxed(&verbs_ops)->capacity(sink);
}

static void describe_both(struct completion_sink *sink, struct cq_contents *contents)
{
	load_relaxed(&verbs_ops)->describe(sink, contents);
	ring_describe_both(ring_of_cq(container_of(sink, struct cq_object, ring.sink)), contents);
}

static int stop(struct object *object)
{
	struct ring_cq *ring = ring_of_cq(container_of(object, struct cq_object, object));

	doorbells_remove(&ring->doorbell);
	object->stop(object);
	cq_counter_give_up(ring);
	ring_memory_release(&ring->memory, object);
	object->addition = NULL;
	free(ring);
	return 0;
}

static struct ring_cq *new_ring(const struct ring_cq *plan, size_t own_bytes)
{
	int err = doorbells_start();
	struct ring_cq *ring = err ? NULL : malloc(sizeof(*ring));

	if (!ring)
		return null_with(err ?: ENOMEM);
	*ring = *plan;
	ring->addition.stop = stop;
	ring->doorbell =
		(struct doorbell){ .node = LIST_INIT(ring->doorbell.node), .answer = answer };
	ring->answered_arm = NEVER_ARMED;
	err = ring_memory_hold(&ring->memory, own_bytes);
	if (err) {
		free(ring);
		return null_with(err);
	}
	return ring;
}

static void attach(struct ring_cq *ring, struct cq_object *cq)
{
	ring->cq = cq;
	/* No lane's lock is held, so this cannot go by key. The memory was there a moment ago. */
	record_write((struct span){ .address = ring->record.address }, RECORD_ARM, NEVER_ARMED);
	cq_counter_take(ring, cq->object.context);
	store_release(&cq->object.addition, &ring->addition);
}

static int open_mirror(struct ring_cq *ring)
{
	uint32_t count = ring->collapsed ? 1 : ring->count;
	struct mirror_plan plan = { .record = &ring->record,
				    .ring = &ring->entries,
				    .ring_size = (size_t)count * ring->entry_bytes,
				    .windows = { { .stride = ring->entry_bytes, .count = count } },
				    .lock = &ring->lock,
				    .produced = &ring->produced };
	int err = mirror_open(&ring->memory.mirror, &plan);

	mirror_set_record(ring->memory.mirror, (struct record){ .words[RECORD_ARM] = NEVER_ARMED });
	return err;
}

struct cq_object *ring_cq_create(struct builder builder, const struct ring_cq *plan)
{
	static const struct completion_sink_ops ops = { .take = take,
							.end_delay = end_no_delay,
							.withdraw = withdraw_none,
							.period = no_period,
							.capacity = capacity_of,
							.describe = describe };
	struct ring_cq *ring = new_ring(plan, 0);

	if (!ring)
		return NULL;
	ring->sink.ops = &ops;

	int err = open_mirror(ring);
	struct cq_object *cq =
		err ? null_with(err)
		    : cq_object_create(builder,
				       &(struct cq_plan){ .size = (int32_t)MAX(ring->count - 1, 1),
							  .sink = &ring->sink });

	if (!cq) {
		err = errno;
		ring_memory_release(&ring->memory, &(struct object){ .context = builder.context });
		free(ring);
		return null_with(err);
	}
	attach(ring, cq);
	doorbells_add(&ring->doorbell);
	return cq;
}

static void notify_channel(struct ring_cq *ring, enum cq_event event, struct wakeups *wakeups)
{
	ring->cq->ring.notify(&ring->cq->ring, event, wakeups);
}

void *ring_cq_register(const struct ring_cq *ring)
{
	return ring->record.address - CACHE_LINE;
}

/* Makes the ring what it would be if the CQ had always had one. Nothing can push or pop. */
static void catch_up(struct ring_cq *ring, const struct cq *own)
{
	struct mlx5_cqe64 entry;

	ring->produced = ring->solicited_end = own->tail;
	record_write(ring->record, RECORD_CONSUMED, own->tail & NUMBER_MASK);
	for (uint32_t at = own->tail; at != own->tail + ring->count; at++) {
		/* An entry from the round before has the other owner bit. */
		bool owner = at >= ring->count && !(at & ring->count);
		size_t end = ((size_t)(at & (ring->count - 1)) + 1) * ring->entry_bytes;

		ring->entries.address[end - 1] = (char)(MLX5_CQE_INVALID << 4 | owner);
	}
	for (uint32_t at = own->tail; at != own->head; at++) {
		const struct cqe *cqe = &own->entries[at & own->capacity];

		if (!cqe->queue)
			continue;
		cqe_translate(cqe, &entry);
		write_entry(ring, cqe, &entry);
		store_relaxed(&wq_by_number(cqe->queue)->retired, cqe->position);
	}
	cq_counter_publish(ring);
}

int ring_cq_start(struct cq_object *cq, uint32_t entry_bytes)
{
	static const struct completion_sink_ops ops = { .take = take_for_both,
							.end_delay = end_delay_for_verbs,
							.withdraw = withdraw_for_verbs,
							.period = period_for_verbs,
							.capacity = capacity_for_verbs,
							.describe = describe_both };
	struct ring_cq plan = { .count = cq->ring.capacity + 1,
				.entry_bytes = entry_bytes,
				.ignores_overrun = cq->ring.ignore_overrun,
				.notify = notify_channel };
	size_t size = (size_t)plan.count * entry_bytes;
	struct ring_cq *ring = new_ring(&plan, size + (size_t)CONTROL_BYTES);

	if (!ring)
		return errno;
	ring->entries.address = ring->memory.pages;
	ring->record = span_at(ring->entries, size + CACHE_LINE);
	/* The engines now take entries out too. */
	cq->single_threaded = false;
	attach(ring, cq);
	store_relaxed(&verbs_ops, cq->ring.sink.ops);
	store_release(&cq->ring.sink.ops, &ops);
	/* After this, no engine is still in the old sink. */
	card_drain_lanes(cq_lanes(cq));
	lock_take(&ring->lock, RANK_RINGS);
	lock_take(&cq->ring.pop_lock, RANK_CQ_POP);
	catch_up(ring, &cq->ring);
	lock_release(&cq->ring.pop_lock, RANK_CQ_POP);
	lock_release(&ring->lock, RANK_RINGS);
	if (cq->channel)
		doorbells_add(&ring->doorbell);
	return 0;
}
