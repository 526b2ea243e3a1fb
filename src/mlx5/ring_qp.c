/* Gives a QP its rings, answers their doorbell, resets them, and takes them away. */
#include "mlx5/ring_qp.h"

#include <stdlib.h>

#include "memory/registry.h"
#include "mlx5/entry.h"
#include "mlx5/receives.h"
#include "mlx5/sends.h"

/* The record lies behind the two registers. */
#define CONTROL_BYTES (2 * REGISTER_BYTES + CACHE_LINE)

static void take_receives(struct qp_object *qp)
{
	lane_begin_post(qp->lane);
	if (!lane_is_dead(qp->lane))
		receives_take(&qp->engine.rq);
	lane_end_post_recv(qp->lane, &qp->engine);
}

bool ring_qp_begin_verb(struct ring_qp *ring)
{
	if (own_thread_id && load_relaxed(&ring->posting.holder) == own_thread_id)
		return false;
	if (!lock_grab(&ring->posting))
		lock_wait(&ring->posting);
	sends_take(ring);
	take_receives(ring->qp);
	return true;
}

void ring_qp_end_verb(struct ring_qp *ring)
{
	struct qp_object *qp = ring->qp;

	lane_begin_post(qp->lane);
	if (ring->blocks)
		sends_count_posted(ring);
	receives_take(&qp->engine.rq);
	lane_end_post_send(qp->lane, &qp->engine, false);
	store_release(&ring->posting.holder, 0);
}

/* A card acts on a doorbell at once, so what was rung comes before what the program does next. */
static void catch_up(struct qp_object *qp)
{
	struct ring_qp *ring = ring_of_qp(qp);

	if (!ring)
		return;
	mirror_catch_up(ring->memory.mirror);
	if (ring_qp_begin_verb(ring))
		ring_qp_end_verb(ring);
}

static void verify_in_flight(struct ring_qp *ring)
{
	struct qp_object *qp = ring->qp;

	lane_begin_post(qp->lane);
	sends_verify_open(ring);
	lane_end_post_send(qp->lane, &qp->engine, false);
}

static bool answer(struct doorbell *doorbell)
{
	struct ring_qp *ring = container_of(doorbell, struct ring_qp, doorbell);
	struct qp_object *qp = ring->qp;
	uint8_t state = load_relaxed(&qp->engine.state);
	struct record record;

	if (!record_peek(ring->record, &record))
		return false;

	bool news = memcmp(&record, &ring->seen, sizeof(record)) != 0;

	ring->seen = record;
	/* The engine takes receives by itself, unless they are only to be flushed. */
	if (state == IBV_QPS_ERR && ring->receive_count &&
	    (uint16_t)record.words[MLX5_RCV_DBR] != load_relaxed(&ring->receives_taken))
		take_receives(qp);
	if (state < IBV_QPS_RTS || !ring->blocks)
		return news;
	if (unlikely(checking) && !ring_of_cq(ring->send_cq))
		verify_in_flight(ring);
	if ((uint16_t)record.words[MLX5_SND_DBR] != load_relaxed(&ring->sends_taken) &&
	    lock_grab(&ring->posting)) {
		news |= sends_take(ring);
		store_release(&ring->posting.holder, 0);
	}
	return news;
}

/* Programs leave the record as it was, since a card reads it only after the next doorbell. */
static void after_reset(struct qp_object *qp)
{
	struct ring_qp *ring = ring_of_qp(qp);

	mirror_set_record(ring->memory.mirror, (struct record){ .words = { 0 } });
	lane_begin_post(qp->lane);
	ring->has_old_entries |= ring->sends_counted;
	store_relaxed(&ring->sends_taken, 0);
	store_relaxed(&ring->receives_taken, 0);
	ring->sends_counted = ring->receives_counted = ring->verified = 0;
	if (ring->record.address)
		span_write(ring->record, 0, &(struct record){ .words = { 0 } },
			   sizeof(struct record));
	lane_end_post_send(qp->lane, &qp->engine, false);
}

static void discard(struct ring_qp *ring)
{
	if (ring->own_bytes.table)
		region_remove(&ring->own_bytes);
	ring_memory_release(&ring->memory, &ring->qp->object);
	free(ring);
}

static int stop(struct object *object)
{
	struct qp_object *qp = container_of(object, struct qp_object, object);
	struct ring_qp *ring = ring_of_qp(qp);

	catch_up(qp);
	doorbells_remove(&ring->doorbell);

	int err = object->stop(object);

	if (err) {
		doorbells_add(&ring->doorbell);
		return err;
	}
	qp->engine.rq.is_fed = qp->engine.sq.is_fed = false;
	object->addition = NULL;
	discard(ring);
	return 0;
}

static size_t rings_size(const struct ring_qp *ring)
{
	return align_up((size_t)ring->receive_count * ring->receive_stride +
				(size_t)ring->blocks * BLOCK_BYTES,
			2 * (size_t)REGISTER_BYTES);
}

void *ring_qp_register(const struct ring_qp *ring)
{
	return (char *)ring->memory.pages + rings_size(ring);
}

/* Where a WQE has room for any entry. What a kind keeps at the end of a WQE stays at the end. */
static uint32_t wide_stride(const struct qp_object *qp)
{
	return qp->engine.sq.stride - qp->inline_room + WQE_ROOM;
}

/* Its pages hold the rings unless the program has supplied those, then the WQEs, and then `sent`.
 */
static int lay_out(struct ring_qp *ring)
{
	const struct qp_object *qp = ring->qp;
	size_t shown = ring->memory.umems[0] ? 0 : rings_size(ring) + CONTROL_BYTES;
	size_t wqes = (size_t)qp->engine.sq.depth * wide_stride(qp);
	int err =
		ring_memory_hold(&ring->memory, shown + wqes + ring->blocks * sizeof(struct sent));
	char *pages = ring->memory.pages;

	if (err)
		return err;
	if (shown) {
		ring->receives.address = pages;
		ring->sends.address = pages + (size_t)ring->receive_count * ring->receive_stride;
		ring->record.address = (char *)ring_qp_register(ring) + 2 * (size_t)REGISTER_BYTES;
	}
	ring->sent = pages ? (void *)(pages + shown + wqes) : NULL;
	ring->own_bytes = (struct region){ .pd = qp->engine.who.pd,
					   .iova = (uintptr_t)pages + shown,
					   .base = (uintptr_t)pages + shown,
					   .length = wqes };
	return 0;
}

static void widen_queue(struct ring_qp *ring)
{
	struct qp_object *qp = ring->qp;
	struct work_queue *sq = &qp->engine.sq, old = *sq;
	size_t front = sizeof(struct send_wqe) + qp->inline_room, back = old.stride - front;

	sq->stride = wide_stride(qp);
	sq->entries = (char *)ring->own_bytes.base;
	for (uint32_t at = sq->tail; at != sq->head; at++) {
		memcpy(wq_at(sq, at), wq_at(&old, at), front);
		memcpy((char *)wq_at(sq, at) + sq->stride - back, (char *)wq_at(&old, at) + front,
		       back);
	}
}

/* Their completions may yet be copied into a CQ's ring. */
static void recall_unpolled(const struct ring_qp *ring)
{
	const struct work_queue *sq = &ring->qp->engine.sq;

	for (uint32_t at = load_relaxed(&sq->retired); before(at, sq->tail); at++)
		*sent_at(ring, at) = (struct sent){ .counter = (uint16_t)at,
						    .opcode = opcode_of_wqe(wq_at(sq, at)) };
}

static void attach(struct ring_qp *ring)
{
	struct qp_object *qp = ring->qp;

	lane_begin_post(qp->lane);
	if (ring->blocks)
		recall_unpolled(ring);
	store_release(&qp->object.addition, &ring->addition);
	store_relaxed(&queue_table.feed, receives_take);
	store_relaxed(&queue_table.describe_ring, sends_describe);
	qp->engine.rq.is_fed = ring->receive_count;
	qp->engine.sq.is_fed = ring->blocks;
	/* Of the requests that are over, only their number is known. Most take one block. */
	ring->sends_counted = ring->verified = qp->engine.sq.tail;
	ring->sends_taken = (uint16_t)qp->engine.sq.tail;
	if (ring->blocks) {
		record_write(ring->record, MLX5_SND_DBR, ring->sends_taken);
		widen_queue(ring);
		sends_count_posted(ring);
	}
	if (ring->receive_count)
		record_write(ring->record, MLX5_RCV_DBR, 0);
	receives_take(&qp->engine.rq);
	lane_end_post_send(qp->lane, &qp->engine, false);
	doorbells_add(&ring->doorbell);
}

static int open_mirror(struct ring_qp *ring)
{
	size_t sends_at = (size_t)(ring->sends.address - ring->receives.address);
	struct mirror_plan plan = {
		.record = &ring->record,
		.ring = &ring->receives,
		.ring_size = sends_at + (size_t)ring->blocks * BLOCK_BYTES,
		.windows = { { .stride = ring->receive_stride,
			       .count = ring->receive_count,
			       .word = MLX5_RCV_DBR },
			     { .offset = sends_at,
			       .stride = BLOCK_BYTES,
			       .count = ring->blocks,
			       .word = MLX5_SND_DBR } },
	};
	int err = mirror_open(&ring->memory.mirror, &plan);

	if (!ring->memory.mirror)
		return err;
	ring->sends = span_at(ring->receives, sends_at);
	mirror_set_record(ring->memory.mirror, (struct record){ .words = { 0 } });
	return 0;
}

int ring_qp_start(struct qp_object *qp, const struct ring_qp *plan)
{
	int err = doorbells_start();
	struct ring_qp *ring = err ? NULL : malloc(sizeof(*ring));

	if (!ring)
		return err ?: ENOMEM;
	*ring = *plan;
	ring->qp = qp;
	ring->addition = (struct addition){ .stop = stop,
					    .before_modify = catch_up,
					    .after_reset = after_reset };
	ring->doorbell = (struct doorbell){ .answer = answer, .lanes = lane_as_set(qp->lane) };
	err = lay_out(ring);
	if (err) {
		free(ring);
		return err;
	}
	err = open_mirror(ring);
	if (!err && ring->blocks) {
		ring->own_bytes.table = qp->engine.who.table;
		err = region_add(&ring->own_bytes);
	}
	if (err) {
		ring->own_bytes.table = NULL;
		discard(ring);
		return err;
	}
	attach(ring);
	return 0;
}
