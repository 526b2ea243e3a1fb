/* Translates receive entries, which are lists of data segments. */
#include "mlx5/receives.h"

#include <stdlib.h>

#include "check/watch/watch.h"

/* Posts the first `count` segments at `list`. Its completion carries `counter`. */
static bool post(struct work_queue *queue, struct span list, uint32_t count, uint16_t counter)
{
	struct mlx5_wqe_data_seg segments[MAX_SGE];
	struct recv_wqe *wqe = wq_at(queue, queue->head);
	uint64_t length = 0;
	uint32_t used = 0;

	count = MIN(count, queue->max_sge);
	if (count && !span_read(list, 0, segments, count * sizeof(*segments)))
		return false;
	for (; used < count && be32toh(segments[used].lkey) != MLX5_INVALID_LKEY; used++) {
		wqe->sge[used] = (struct ibv_sge){
			.addr = be64toh(segments[used].addr),
			.length = be32toh(segments[used].byte_count) % LONGEST_SEGMENT
					  ?: LONGEST_SEGMENT,
			.lkey = be32toh(segments[used].lkey),
		};
		length += wqe->sge[used].length;
	}
	*wqe = (struct recv_wqe){ .wr_id = counter,
				  .num_sge = used,
				  .length = (uint32_t)MIN(length, UINT32_MAX) };
	queue->head++;
	return true;
}

/* How many of the entries from `taken` to the record may be posted now. */
static uint32_t count_rung(const struct object *owner, const struct work_queue *queue,
			   struct span record_span, uint16_t taken, uint32_t ring_size)
{
	uint32_t waiting = queue->head - queue->tail;
	struct record record;

	if (!record_read(record_span, &record))
		return 0;

	uint32_t rung = (uint16_t)(record.words[MLX5_RCV_DBR] - taken);

	if (unlikely(checking) && rung + waiting > ring_size)
		finding(FINDING_QUEUE,
			"%s: its receive ring of %u entries was overrun: the doorbell record is at %u, and only %u have been used",
			OBJECT_TEXT(owner), ring_size, (uint16_t)(taken + rung),
			(uint16_t)(taken - waiting));
	/* The ring cannot hold those entries, so the record has gone back, or is junk. */
	if (rung > ring_size)
		return refuse(
			0,
			"%s: the receive doorbell record went from %u to %u, and the ring has only %u entries",
			OBJECT_TEXT(owner), taken, (uint16_t)(taken + rung), ring_size);
	return MIN(rung, wq_capacity(queue) - waiting);
}

void receives_take(struct work_queue *rq)
{
	struct qp_object *qp = container_of(rq, struct qp_object, engine.rq);
	struct ring_qp *ring = ring_of_qp(qp);
	uint16_t taken = (uint16_t)(ring->receives_taken + rq->head - ring->receives_counted);

	if (!ring->receive_count || qp->engine.state == IBV_QPS_RESET)
		return;
	if (rq->head != ring->receives_counted)
		record_write(ring->record, MLX5_RCV_DBR, taken);
	for (uint32_t left = count_rung(&qp->object, rq, ring->record, taken, ring->receive_count);
	     left; left--, taken++) {
		size_t offset = (size_t)(taken & (ring->receive_count - 1)) * ring->receive_stride;

		if (!post(rq, span_at(ring->receives, offset), ring->receive_stride / SEGMENT_BYTES,
			  taken))
			break;
	}
	store_relaxed(&ring->receives_taken, taken);
	ring->receives_counted = rq->head;
	if (unlikely(watching))
		watch_pass_over(qp->recv_watch, rq);
}

static void take_shared(struct srq *shared)
{
	struct srq_object *srq = container_of(shared, struct srq_object, ring);
	struct ring_srq *ring = ring_of_srq(srq);
	struct mlx5_wqe_srq_next_seg link;

	for (uint32_t left = count_rung(&srq->object, &shared->queue, ring->record, ring->taken,
					ring->count);
	     left; left--, ring->taken++) {
		uint16_t index = ring->next & (ring->count - 1);
		struct span entry = span_at(ring->entries, (size_t)index * ring->stride);

		if (!span_read(entry, 0, &link, sizeof(link)) ||
		    !post(&shared->queue, span_at(entry, sizeof(link)),
			  ring->stride / SEGMENT_BYTES - 1, ring->linked ? index : ring->next))
			break;
		ring->next = ring->linked ? be16toh(link.next_wqe_index) : ring->next + 1;
	}
	if (unlikely(watching))
		watch_pass_over(srq->watch, &shared->queue);
}

static int stop(struct object *object)
{
	struct ring_srq *ring = ring_of_srq(container_of(object, struct srq_object, object));
	int err = object->stop(object);

	if (err)
		return err;
	ring_memory_release(&ring->memory, object);
	object->addition = NULL;
	free(ring);
	return 0;
}

/* As libmlx5 has it: each entry leads to the next, and one always stays free. */
static int make_list(struct ring_srq *ring, const struct work_queue *queue)
{
	ring->count = round_up_pow2(wq_capacity(queue) + 1);
	ring->stride = round_up_pow2(queue->max_sge + 1) * SEGMENT_BYTES;
	ring->linked = true;

	size_t size = (size_t)ring->count * ring->stride;
	int err = ring_memory_hold(&ring->memory, size + sizeof(struct record));

	if (err)
		return err;
	ring->entries.address = ring->memory.pages;
	ring->record = span_at(ring->entries, size);
	for (size_t i = 0; i < ring->count; i++)
		((struct mlx5_wqe_srq_next_seg *)(void *)(ring->entries.address + i * ring->stride))
			->next_wqe_index = htobe16((uint16_t)((i + 1) & (ring->count - 1)));
	return 0;
}

static int open_mirror(struct ring_srq *ring)
{
	struct mirror_plan plan = { .record = &ring->record,
				    .ring = &ring->entries,
				    .ring_size = (size_t)ring->count * ring->stride,
				    .windows = { { .stride = ring->stride,
						   .count = ring->count,
						   .word = MLX5_RCV_DBR,
						   .linked = ring->linked } } };

	return mirror_open(&ring->memory.mirror, &plan);
}

int ring_srq_start(struct srq_object *srq, const struct ring_srq *plan)
{
	struct ring_srq *ring = calloc(1, sizeof(*ring));

	if (!ring)
		return ENOMEM;
	if (plan)
		*ring = *plan;

	int err = plan ? ring_memory_hold(&ring->memory, 0) : make_list(ring, &srq->ring.queue);

	if (!err && plan && (err = open_mirror(ring)))
		ring_memory_release(&ring->memory, &srq->object);
	if (err) {
		free(ring);
		return err;
	}
	ring->addition.stop = stop;
	store_release(&srq->object.addition, &ring->addition);
	lock_take(&srq->ring.lock, RANK_SRQ);
	srq->ring.fetch = take_shared;
	lock_release(&srq->ring.lock, RANK_SRQ);
	return 0;
}
