/* Adds completions to a CQ, raises its events, and withdraws or moves its entries. */
#include "queue/cq.h"

/* How long a claimed alarm's ring is waited for. */
#define RING_PATIENCE (10 * MILLISECOND)

#define cq_of(its_sink) container_of(its_sink, struct cq, sink)

static struct cqe *entry_at(const struct cq *cq, uint32_t position)
{
	return &cq->entries[position & cq->capacity];
}

static void freeze(struct cq *cq)
{
	lock_take(&cq->pop_lock, RANK_CQ_POP);
	lock_take(&cq->push_lock, RANK_CQ_PUSH);
}

static void thaw(struct cq *cq)
{
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	lock_release(&cq->pop_lock, RANK_CQ_POP);
}

static void put(struct cqe *entry, const struct cqe *cqe, uint32_t position)
{
	struct work_queue *queue = wq_by_number(cqe->queue);

	/* Field by field: the caller has just stored them, and a wider load would have to wait. */
	entry->wc.wr_id = cqe->wc.wr_id;
	entry->wc.status = cqe->wc.status;
	entry->wc.opcode = cqe->wc.opcode;
	entry->wc.vendor_err = cqe->wc.vendor_err;
	entry->wc.byte_len = cqe->wc.byte_len;
	entry->wc.imm_data = cqe->wc.imm_data;
	entry->wc.qp_num = cqe->wc.qp_num;
	entry->wc.src_qp = cqe->wc.src_qp;
	entry->wc.wc_flags = cqe->wc.wc_flags;
	entry->wc.pkey_index = cqe->wc.pkey_index;
	entry->wc.slid = cqe->wc.slid;
	entry->wc.sl = cqe->wc.sl;
	entry->wc.dlid_path_bits = cqe->wc.dlid_path_bits;
	entry->queue = cqe->queue;
	entry->position = cqe->position;
	entry->answers = cqe->answers;
	entry->vlan_tag = cqe->vlan_tag;
	entry->timestamp = cqe->timestamp;
	entry->solicited = cqe->solicited;
	entry->of_tag = cqe->of_tag;
	entry->previous = queue->last_cqe;
	queue->last_cqe = position;
}

/* Moves the entries that are not withdrawn to `entries`, which may be where they are. */
static void compact(struct cq *cq, struct cqe *entries, uint32_t capacity)
{
	uint32_t kept = cq->tail, reported = cq->tail;

	for (uint32_t at = cq->tail; at != cq->head; at++) {
		if (entry_at(cq, at)->queue) {
			put(&entries[kept & capacity], entry_at(cq, at), kept);
			kept++;
		}
		if (at + 1 == cq->reported)
			reported = kept;
	}
	cq->reported = reported;
	store_release(&cq->head, kept);
	store_release(&cq->withdrawn, 0);
}

static bool is_full(const struct cq *cq)
{
	return cq->overrun || cq->head - load_acquire(&cq->tail) == cq->capacity;
}

/*
 * The caller holds `push_lock`, which this lets go for a moment. Returns whether an entry is free.
 */
static COLD bool drop_withdrawn(struct cq *cq)
{
	if (!load_relaxed(&cq->withdrawn))
		return !is_full(cq);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	freeze(cq);
	if (cq->withdrawn)
		compact(cq, cq->entries, cq->capacity);
	lock_release(&cq->pop_lock, RANK_CQ_POP);
	return !is_full(cq);
}

static COLD enum cq_outcome overflow(struct cq *cq, struct wakeups *wakeups)
{
	bool first = !cq->overrun && !cq->ignore_overrun;

	if (first)
		store_relaxed(&cq->overrun, true);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	if (first)
		cq->notify(cq, CQ_EVENT_OVERRUN, wakeups);
	return cq->ignore_overrun ? CQ_PUSHED : CQ_OVERRUN;
}

static bool raises_event(enum cq_arm arm, const struct cqe *cqe)
{
	return arm == CQ_ARMED || (arm && (cqe->solicited || cqe->wc.status));
}

/* For an event. Returns whether a sender had claimed the alarm. */
static bool disarm(struct cq *cq)
{
	cq->moderation.waiting = 0;
	cq->reported = cq->head;
	store_relaxed(&cq->arm, CQ_UNARMED);
	return cq->alarm && alarm_state(alarm_set(cq->alarm, ALARM_IDLE)) == ALARM_CLAIMED;
}

/* Raises the event, and releases `push_lock`. */
static enum cq_outcome fire(struct cq *cq, struct wakeups *wakeups)
{
	bool claimed = disarm(cq);
	bool owed = claimed && alarm_is_owed(cq->alarm);

	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	if (owed || !claimed)
		cq->notify(cq, owed ? CQ_EVENT_CLAIMED : CQ_EVENT_COMPLETION, wakeups);
	return owed ? CQ_EVENT_DELAYED : CQ_PUSHED;
}

/* The same, unless moderation holds the event back. An error's is never held. */
static NOINLINE enum cq_outcome fire_moderately(struct cq *cq, bool failed, struct wakeups *wakeups)
{
	if (failed || !cq->moderation.period || ++cq->moderation.waiting >= cq->moderation.count)
		return fire(cq, wakeups);

	bool first = cq->moderation.waiting == 1;

	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	return first ? CQ_EVENT_DELAYED : CQ_PUSHED;
}

static void end_delay(struct completion_sink *sink, struct wakeups *wakeups)
{
	struct cq *cq = cq_of(sink);

	lock_take(&cq->push_lock, RANK_CQ_PUSH);
	if (cq->moderation.waiting)
		fire(cq, wakeups);
	else
		lock_release(&cq->push_lock, RANK_CQ_PUSH);
	if (cq->alarm && alarm_is_owed(cq->alarm))
		cq->notify(cq, CQ_EVENT_OVERDUE, wakeups);
}

void cq_moderate(struct cq *cq, uint16_t count, uint16_t period)
{
	lock_take(&cq->push_lock, RANK_CQ_PUSH);
	cq->moderation.count = count;
	store_relaxed(&cq->moderation.period, period);
	/* A sender cannot know how many completions wait. */
	if (cq->alarm && period)
		store_release(&load_relaxed(&cq->alarm->shared)->inode, 0);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
}

struct cq_moderation cq_moderation_of(struct cq *cq)
{
	lock_take(&cq->push_lock, RANK_CQ_PUSH);

	struct cq_moderation moderation = cq->moderation;

	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	return moderation;
}

static enum cq_outcome push(struct completion_sink *sink, const struct cqe *cqe,
			    struct wakeups *wakeups)
{
	struct cq *cq = cq_of(sink);

	lock_take(&cq->push_lock, RANK_CQ_PUSH);
	if (unlikely(is_full(cq)) && !drop_withdrawn(cq))
		return overflow(cq, wakeups);

	struct cqe *entry = entry_at(cq, cq->head);
	bool fires = raises_event(cq->arm, cqe);

	put(entry, cqe, cq->head);
	if (unlikely(cq->clock))
		entry->timestamp = cq->clock();
	store_release(&cq->head, cq->head + 1);
	if (fires)
		return fire_moderately(cq, cqe->wc.status, wakeups);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	return CQ_PUSHED;
}

static void put_send(struct cqe *entry, const struct send_wqe *wqe, uint32_t qpn)
{
	static const struct {
		uint8_t opcode, flags;
	} kinds[] = {
		[WQE_SEND] = { .opcode = IBV_WC_SEND },
		[WQE_SEND_IMM] = { .opcode = IBV_WC_SEND, .flags = IBV_WC_WITH_IMM },
		[WQE_SEND_INV] = { .opcode = IBV_WC_SEND },
		[WQE_WRITE] = { .opcode = IBV_WC_RDMA_WRITE },
		[WQE_WRITE_IMM] = { .opcode = IBV_WC_RDMA_WRITE, .flags = IBV_WC_WITH_IMM },
	};

	*entry = (struct cqe){ .wc = { .wr_id = wqe->wr_id,
				       .opcode = kinds[wqe->op].opcode,
				       .byte_len = wqe->length,
				       .qp_num = qpn,
				       .wc_flags = kinds[wqe->op].flags } };
}

/* One lock covers them all. It leaves to push() whatever takes more: an event, a clock, no room. */
static void push_sends(struct completion_sink *sink, struct work_queue *sq, uint32_t count,
		       uint32_t qpn)
{
	struct cq *cq = cq_of(sink);

	lock_take(&cq->push_lock, RANK_CQ_PUSH);

	struct work_queue queue = { .entries = sq->entries,
				    .stride = sq->stride,
				    .depth = sq->depth,
				    .tail = sq->tail,
				    .last_cqe = sq->last_cqe,
				    .number = sq->number };
	struct cqe *entries = cq->entries;
	uint32_t head = cq->head, mask = cq->capacity;
	bool plain = cq->arm != CQ_ARMED && !cq->clock && !cq->overrun;

	count = plain ? MIN(count, mask - (head - load_acquire(&cq->tail))) : 0;
	for (uint32_t end = queue.tail + count; queue.tail != end;) {
		const struct send_wqe *wqe = wq_at(&queue, queue.tail++);
		struct cqe *entry = &entries[head & mask];

		if (!(wqe->flags & WQE_SIGNALLED))
			continue;
		put_send(entry, wqe, qpn);
		entry->queue = queue.number;
		entry->position = queue.tail;
		entry->previous = queue.last_cqe;
		queue.last_cqe = head++;
	}
	sq->tail = queue.tail;
	sq->last_cqe = queue.last_cqe;
	store_release(&cq->head, head);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
}

NOINLINE const struct cqe *cq_skip_withdrawn(struct cq *cq)
{
	for (; cq_count(cq); store_release(&cq->tail, cq->tail + 1)) {
		if (entry_at(cq, cq->tail)->queue)
			return entry_at(cq, cq->tail);
		store_release(&cq->withdrawn, cq->withdrawn - 1);
	}
	return NULL;
}

static void set_arm(struct cq *cq, enum cq_arm arm)
{
	store_relaxed(&cq->arm, MAX(cq->arm, (uint8_t)arm));
	if (cq->alarm)
		alarm_set(cq->alarm, cq->arm);
}

bool cq_arm(struct cq *cq, enum cq_arm arm)
{
	lock_take(&cq->push_lock, RANK_CQ_PUSH);
	set_arm(cq, arm);

	uint32_t count = cq_count(cq);
	bool waiting = count > load_acquire(&cq->withdrawn);

	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	return waiting;
}

/* A poll may pass an entry meanwhile, but nothing can overwrite it under `push_lock`. */
static bool has_missed_event(const struct cq *cq, enum cq_arm arm)
{
	uint32_t unreported = MIN(cq_count(cq), cq->head - cq->reported);

	for (uint32_t at = cq->head - unreported; at != cq->head; at++)
		if (entry_at(cq, at)->queue && raises_event(arm, entry_at(cq, at)))
			return true;
	return false;
}

bool cq_arm_or_catch_up(struct cq *cq, enum cq_arm arm)
{
	lock_take(&cq->push_lock, RANK_CQ_PUSH);

	/* Asking again for the same must not end a delay of moderation. */
	bool missed = arm > cq->arm && has_missed_event(cq, arm);

	if (missed)
		disarm(cq);
	else
		set_arm(cq, arm);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
	return missed;
}

void cq_set_alarm(struct cq *cq, struct alarm *alarm)
{
	lock_take(&cq->push_lock, RANK_CQ_PUSH);
	if (cq->alarm)
		alarm_set(cq->alarm, ALARM_IDLE);
	if (alarm && cq->moderation.period)
		store_release(&load_relaxed(&alarm->shared)->inode, 0);
	if (alarm)
		alarm_set(alarm, cq->arm);
	store_release(&cq->alarm, alarm);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
}

void cq_end_claim(struct cq *cq)
{
	lock_take(&cq->push_lock, RANK_CQ_PUSH);

	/* Another thread may be destroying the CQ. */
	uint32_t word = cq->alarm ? alarm_word(cq->alarm) : ALARM_IDLE;

	if (alarm_state(word) == ALARM_CLAIMED && word == load_relaxed(&cq->alarm->heard)) {
		store_relaxed(&cq->arm, CQ_UNARMED);
		alarm_set(cq->alarm, ALARM_IDLE);
	}
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
}

/* Its cost does not grow with the entries of other queues. */
static uint32_t withdraw(struct completion_sink *sink, const struct work_queue *queue)
{
	struct cq *cq = cq_of(sink);
	uint32_t unexpected = 0;

	invariant(queue->number);
	freeze(cq);
	/* The chain ends at an entry that was polled, whose place another may have taken since. */
	for (uint32_t at = queue->last_cqe;
	     at - cq->tail < cq_count(cq) && entry_at(cq, at)->queue == queue->number;
	     at = entry_at(cq, at)->previous) {
		unexpected += cqe_is_unexpected(entry_at(cq, at));
		entry_at(cq, at)->queue = 0;
		store_release(&cq->withdrawn, cq->withdrawn + 1);
	}
	thaw(cq);
	return unexpected;
}

static nanos period_of(const struct completion_sink *sink)
{
	nanos period = load_relaxed(&cq_of(sink)->moderation.period) * MICROSECOND;

	return period ? period : RING_PATIENCE;
}

static uint32_t capacity_of(const struct completion_sink *sink)
{
	return cq_of(sink)->capacity;
}

static void describe(struct completion_sink *sink, struct cq_contents *contents)
{
	struct cq *cq = cq_of(sink);

	/* A poll may pass an entry meanwhile, but nothing can overwrite it. */
	lock_take(&cq->push_lock, RANK_CQ_PUSH);
	contents->polled = load_acquire(&cq->tail);
	contents->arm = cq->arm;
	contents->overrun = cq->overrun;
	contents->rung = cq->alarm && alarm_is_owed(cq->alarm);
	for (uint32_t at = contents->polled; at != cq->head; at++)
		if (entry_at(cq, at)->queue)
			cq_contents_add(contents, &entry_at(cq, at)->wc);
	lock_release(&cq->push_lock, RANK_CQ_PUSH);
}

void cq_init(struct cq *cq, struct cqe *entries, uint32_t capacity)
{
	static const struct completion_sink_ops ops = { .take = push,
							.take_sends = push_sends,
							.end_delay = end_delay,
							.withdraw = withdraw,
							.period = period_of,
							.capacity = capacity_of,
							.describe = describe };

	invariant(!(capacity & (capacity + 1)));
	*cq = (struct cq){ .sink.ops = &ops, .entries = entries, .capacity = capacity };
}

struct cqe *cq_move(struct cq *cq, struct cqe *entries, uint32_t capacity, uint32_t most)
{
	struct cqe *old = NULL;

	freeze(cq);
	if (cq_count(cq) - cq->withdrawn <= most) {
		old = cq->entries;
		compact(cq, entries, capacity);
		cq->entries = entries;
		cq->capacity = capacity;
	}
	thaw(cq);
	return old;
}
