/* Walks a send ring from what has been taken to its doorbell record. */
#include "mlx5/sends.h"

#include "abi/report.h"
#include "base/table.h"
#include "check/watch/watch.h"
#include "mlx5/entry.h"
#include "mlx5/vector.h"

static uint32_t sum_of(const struct entry *entry, uint32_t blocks)
{
	size_t bytes = MIN(blocks * BLOCK_BYTES, MAX(entry_segments(entry), 1) * SEGMENT_BYTES);
	uint64_t sum = 0, word;

	for (size_t at = 0; at < bytes; at += sizeof(word)) {
		memcpy(&word, entry->bytes + at, sizeof(word));
		sum = (sum ^ sum >> 32 ^ word) * GOLDEN_RATIO;
	}
	return (uint32_t)(sum >> 32);
}

/* A card may read an entry again at any time before its completion, to send it again. */
static void verify(struct ring_qp *ring, uint32_t position)
{
	struct sent *sent = sent_at(ring, position);
	struct entry entry;
	uint32_t blocks = sent->blocks ? entry_copy(&entry, ring, sent->counter, sent->blocks) : 0;

	if (!blocks || sum_of(&entry, blocks) == sent->sum)
		return;
	sent->blocks = 0;
	finding(FINDING_QUEUE,
		"%s: send entry %u was changed after its doorbell and before its completion; it is now %s",
		OBJECT_TEXT(&ring->qp->object), sent->counter, ENTRY_TEXT(&entry, blocks));
}

void sends_verify_open(struct ring_qp *ring)
{
	for (uint32_t at = ring->qp->engine.sq.tail; before(at, ring->sends_counted); at++)
		verify(ring, at);
}

static void explain_failure(const struct ring_qp *ring, const struct sent *sent)
{
	struct entry entry;
	uint32_t blocks = sent->blocks ? entry_copy(&entry, ring, sent->counter, sent->blocks) : 0;

	if (blocks)
		explain("QP %#x: the request that has failed is send entry %u: %s",
			ring->qp->object.number, sent->counter, ENTRY_TEXT(&entry, blocks));
}

void sends_complete(const struct qp_object *qp, const struct cqe *cqe)
{
	struct ring_qp *ring = ring_of_qp(qp);

	if (!ring)
		return;
	sends_count_posted(ring);
	if (unlikely(checking)) {
		if (before(ring->verified, cqe->position - ring->blocks))
			ring->verified = cqe->position - ring->blocks;
		/* A QP that has failed no longer reads its ring. */
		for (; before(ring->verified, cqe->position); ring->verified++)
			if (cqe->wc.status != IBV_WC_WR_FLUSH_ERR)
				verify(ring, ring->verified);
	}
	if (unlikely(explaining) && cqe->wc.status && cqe->wc.status != IBV_WC_WR_FLUSH_ERR)
		explain_failure(ring, sent_at(ring, cqe->position - 1));
}

void sends_count_posted(struct ring_qp *ring)
{
	const struct work_queue *sq = &ring->qp->engine.sq;
	uint16_t counter = ring->sends_taken;

	if (likely(ring->sends_counted == sq->head))
		return;
	for (; ring->sends_counted != sq->head; ring->sends_counted++) {
		const struct send_wqe *wqe = wq_at(sq, ring->sends_counted);
		uint32_t segments = segments_of_wqe(ring->qp, wqe);
		struct sent *sent = sent_at(ring, ring->sends_counted);
		struct mlx5_wqe_ctrl_seg control = { .imm = 0 };

		*sent = (struct sent){ .counter = counter, .opcode = opcode_of_wqe(wqe) };
		/* Programs walk the ring by the sizes in its control segments. */
		mlx5dv_set_ctrl_seg(&control, counter, sent->opcode, 0, ring->qp->object.number,
				    wqe->flags & WQE_SIGNALLED ? MLX5_WQE_CTRL_CQ_UPDATE : 0,
				    (uint8_t)segments, 0, htobe32(wqe->imm));
		span_write(ring->sends, (size_t)(counter & (ring->blocks - 1)) * BLOCK_BYTES,
			   &control, sizeof(control));
		counter += blocks_for(segments);
	}
	store_relaxed(&ring->sends_taken, counter);
	record_write(ring->record, MLX5_SND_DBR, counter);
}

static void check_overrun(const struct ring_qp *ring, uint16_t rung)
{
	const struct work_queue *sq = &ring->qp->engine.sq;
	uint16_t oldest = wq_empty(sq) ? ring->sends_taken : sent_at(ring, sq->tail)->counter;

	if ((uint16_t)(rung - oldest) > ring->blocks)
		finding(FINDING_QUEUE,
			"%s: its send ring of %u blocks was overrun: the doorbell record is at %u, and entry %u has not completed",
			OBJECT_TEXT(&ring->qp->object), ring->blocks, rung, oldest);
}

/* Writes the WQE at the queue's head. Returns the blocks that it stands for. */
static uint32_t take_one(struct ring_qp *ring, uint32_t rung_blocks, struct detour *detour)
{
	const struct qp *engine = &ring->qp->engine;
	struct send_wqe *wqe = wq_at(&engine->sq, engine->sq.head);
	struct sent *sent = sent_at(ring, engine->sq.head);
	uint16_t counter = ring->sends_taken;
	struct entry entry;

	*sent = (struct sent){ .counter = counter };
	wqe_spoil(wqe, counter, IBV_WC_LOC_QP_OP_ERR);
	if (rung_blocks > ring->blocks)
		return refuse(
			rung_blocks,
			"QP %#x: the send doorbell record went from %u to %u, and the ring has only %u blocks",
			qp_number(engine), counter, (uint16_t)(counter + rung_blocks),
			ring->blocks);

	uint32_t blocks = entry_copy(&entry, ring, counter, rung_blocks);

	if (!blocks)
		return refuse(rung_blocks, "QP %#x: the memory of its send ring is gone",
			      qp_number(engine));
	sent->opcode = entry_opcode(&entry);
	if (blocks < blocks_for(entry_segments(&entry)))
		return refuse(
			blocks,
			"QP %#x: send entry %u is malformed: its ds needs %u blocks, and the doorbell record covers %u; it is %s",
			qp_number(engine), counter, blocks_for(entry_segments(&entry)), blocks,
			ENTRY_TEXT(&entry, blocks));
	/* Otherwise it is only flushed. */
	if (engine->state == IBV_QPS_RTS || engine->state == IBV_QPS_SQD)
		entry_translate(ring, &entry, wqe, detour);
	sent->blocks = wqe->status ? 0 : (uint8_t)blocks;
	if (unlikely(checking))
		sent->sum = sum_of(&entry, blocks);
	return blocks;
}

/* Stops at an entry that needs a detour. Returns whether it has taken any. */
static bool take_locked(struct ring_qp *ring, struct detour *detour)
{
	struct qp_object *qp = ring->qp;
	struct work_queue *sq = &qp->engine.sq;
	uint32_t first = sq->head;
	struct record record;

	if (lane_is_dead(qp->lane) || qp->engine.state < IBV_QPS_RTS)
		return false;
	sends_count_posted(ring);
	if (!record_read(ring->record, &record))
		return false;

	uint16_t rung = (uint16_t)record.words[MLX5_SND_DBR];

	if (unlikely(checking) && rung != ring->sends_taken)
		check_overrun(ring, rung);
	while (ring->sends_taken != rung && sq->head - sq->tail < wq_capacity(sq)) {
		uint32_t blocks = take_one(ring, (uint16_t)(rung - ring->sends_taken), detour);

		if (detour->state == DETOUR_NEEDED)
			break;
		detour->state = DETOUR_NONE;
		store_relaxed(&ring->sends_taken, (uint16_t)(ring->sends_taken + blocks));
		ring->sends_counted = ++sq->head;
	}
	if (unlikely(watching))
		watch_pass_over(qp->send_watch, sq);
	return sq->head != first;
}

bool sends_take(struct ring_qp *ring)
{
	struct qp_object *qp = ring->qp;
	struct detour detour = { .state = DETOUR_NONE };
	bool any = false;

	/* The bound keeps a program that rings on and on from holding the thread. */
	for (uint32_t round = 0; round <= ring->blocks; round++) {
		lane_begin_post(qp->lane);

		bool posted = ring->blocks && take_locked(ring, &detour);

		lane_end_post_send(qp->lane, &qp->engine, posted);
		any |= posted;
		if (detour.state != DETOUR_NEEDED)
			break;
		detour.state = route_learn(qp->object.context, &detour.attr, &detour.route)
				       ? DETOUR_FAILED
				       : DETOUR_FOUND;
	}
	return any;
}

/* How many entries follow the doorbell record, with the counters that are due. */
static uint32_t count_unrung(const struct ring_qp *ring, uint16_t rung)
{
	uint32_t count = 0;
	struct entry entry;

	if (ring->has_old_entries && rung < ring->blocks)
		return 0;
	for (uint32_t ahead = 0; ahead < ring->blocks; count++) {
		if (!entry_copy(&entry, ring, (uint16_t)(rung + ahead), 1) ||
		    !entry_segments(&entry) || entry_index(&entry) != entry.counter ||
		    entry_qpn(&entry) != ring->qp->object.number)
			break;
		ahead += blocks_for(entry_segments(&entry));
	}
	return count;
}

void sends_describe(struct work_queue *sq, struct qp_facts *facts)
{
	const struct qp_object *qp = container_of(sq, struct qp_object, engine.sq);
	const struct ring_qp *ring = ring_of_qp(qp);
	struct record record;

	/* The ring may hold more requests than the queue, which frees them without a completion. */
	facts->send_used = MIN(facts->send_used, facts->send_depth);
	facts->all_unsignalled &= ring->blocks == facts->send_depth;
	if (!record_read(ring->record, &record))
		return;
	facts->send_record = (uint16_t)record.words[MLX5_SND_DBR];
	facts->unrung = count_unrung(ring, facts->send_record);
	facts->rung_too_early =
		qp->engine.state < IBV_QPS_RTS && facts->send_record != ring->sends_taken;
}
