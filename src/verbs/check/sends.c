/* Remembers the CRC of each posted buffer, and reports one that changes too early. */
#include "verbs/check/sends.h"

#include <stdlib.h>

#include "base/crc.h"
#include "client/fork.h"

struct watched_buffer {
	const uint8_t *memory; /* NULL if it is not watched */
	uint32_t length, key, crc;
};

struct watched_send {
	uint64_t wr_id;
	uint32_t arrivals;
	uint32_t count;
	struct watched_buffer buffers[];
};

/* A copy of what a send queue's entries point at. Positions are the queue's: done <= fresh <= head.
 */
struct send_watch {
	struct list node; /* on `busy` while done != head */
	struct verbs_qp *qp;
	uint32_t done, fresh, head;
	uint32_t unsignalled; /* in a row, up to the head */
	struct work_queue sends;
};

/* A leaf. It covers every watch. */
static struct lock lock;
static struct list busy = LIST_INIT(busy);
static bool any_fresh;

static void take_lock(void)
{
	lock_take(&lock, RANK_CHECK);
}

static void release_lock(void)
{
	lock_release(&lock, RANK_CHECK);
}

/* The requests are the parent's, and the buffers now the child's own. */
static void in_child(void)
{
	list_for_each_safe(watch, &busy, struct send_watch, node)
		list_remove(&watch->node);
}

void check_sends_init(void)
{
	static const struct fork_hooks hooks = { take_lock, release_lock, in_child };

	on_fork(FORK_CHECK, &hooks);
}

bool check_watch(struct verbs_qp *qp)
{
	const struct work_queue *sq = &qp->engine.sq;
	uint32_t stride = (uint32_t)(sizeof(struct watched_send) +
				     sq->max_sge * sizeof(struct watched_buffer));
	struct send_watch *watch = qp->watch =
		calloc(1, sizeof(*watch) + (size_t)sq->depth * stride);

	if (watch)
		*watch = (struct send_watch){ LIST_INIT(watch->node), qp,
					      .sends = { (char *)(watch + 1), stride, sq->depth } };
	return watch;
}

void check_unwatch(struct verbs_qp *qp)
{
	take_lock();
	if (qp->watch)
		list_remove(&qp->watch->node);
	release_lock();
	free(qp->watch);
	qp->watch = NULL;
}

/* Returns false if the memory is gone. */
static bool sum(const struct watched_buffer *buffer, uint32_t *crc)
{
	uint8_t piece[2048];

	*crc = 0;
	for (uint32_t at = 0, size; at < buffer->length; at += size) {
		size = MIN(buffer->length - at, sizeof(piece));
		if (!guard_copy(piece, buffer->memory + at, size, COPY_PLAIN))
			return false;
		*crc = crc_extend(*crc, piece, size, NULL);
	}
	return true;
}

/*
 * Once the peer has spoken, the program may know from its answer that the request is done. An older
 * message counts when it is polled: UCX takes a connection request that crosses its own for an ACK.
 */
static uint32_t arrivals(const struct verbs_qp *qp)
{
	return load_relaxed(&qp->engine.arrivals) + load_relaxed(&qp->engine.rq.retired);
}

static void look_again(const struct send_watch *watch, uint32_t position)
{
	struct watched_send *send = wq_at(&watch->sends, position);

	if (send->arrivals != arrivals(watch->qp) ||
	    load_relaxed(&watch->qp->engine.state) >= IBV_QPS_SQE)
		return;
	for (struct watched_buffer *buffer = send->buffers; buffer < send->buffers + send->count;
	     buffer++) {
		uint32_t crc;
		bool mapped = buffer->memory && sum(buffer, &crc);

		if (!buffer->memory || (mapped && crc == buffer->crc) ||
		    send->arrivals != arrivals(watch->qp))
			continue;
		finding(FINDING_BUFFER,
			"%s: the buffer of request %#llx, %u bytes at %p, was %s before its completion",
			OBJECT_TEXT(&watch->qp->object), (unsigned long long)send->wr_id,
			buffer->length, (const void *)buffer->memory,
			mapped ? "changed" : "unmapped");
		buffer->memory = NULL;
	}
}

static void remember(struct send_watch *watch, const struct send_wqe *wqe)
{
	struct watched_send *send = wq_at(&watch->sends, watch->head++);

	*send = (struct watched_send){ wqe->wr_id, arrivals(watch->qp),
				       wqe_awaits_response(wqe) ? 0 : wqe->num_sge };
	for (uint32_t i = 0; i < send->count; i++) {
		const struct ibv_sge *sge = &wqe->sge[i];
		struct watched_buffer *buffer = &send->buffers[i];

		*buffer = (struct watched_buffer){
			key_address(&(struct access){ &watch->qp->engine.who, .key = sge->lkey,
						      .iova = sge->addr, .length = sge->length }),
			sge->length, sge->lkey
		};
		if (buffer->memory && !sum(buffer, &buffer->crc))
			buffer->memory = NULL;
	}
	watch->unsignalled = wqe->flags & WQE_SIGNALLED ? 0 : watch->unsignalled + 1;
}

NOINLINE void check_posted(struct verbs_qp *qp)
{
	const struct work_queue *sq = &qp->engine.sq;
	struct send_watch *watch = qp->watch;

	take_lock();
	while (watch->head != sq->head)
		remember(watch, wq_at(sq, watch->head));
	/* Another thread's poll may have freed entries that it has not looked at yet. */
	if (watch->head - watch->done > sq->depth)
		watch->done = watch->head - sq->depth;
	if (before(watch->fresh, watch->done))
		watch->fresh = watch->done;
	list_move(&busy, &watch->node);
	store_relaxed(&any_fresh, true);
	if (sq->depth && watch->unsignalled >= sq->depth && qp->engine.state == IBV_QPS_RTS)
		finding(FINDING_QUEUE,
			"%s: all %u entries of its send queue hold unsignalled requests, so no completion can ever free one",
			OBJECT_TEXT(&qp->object), sq->depth);
	release_lock();
}

void check_reset(struct verbs_qp *qp)
{
	struct send_watch *watch = qp->watch;

	take_lock();
	watch->done = watch->fresh = watch->head = watch->unsignalled = 0;
	list_remove(&watch->node);
	release_lock();
}

NOINLINE void check_before_poll(void)
{
	if (!load_relaxed(&any_fresh))
		return;
	take_lock();
	store_relaxed(&any_fresh, false);
	list_for_each(watch, &busy, struct send_watch, node)
		while (watch->fresh != watch->head)
			look_again(watch, watch->fresh++);
	release_lock();
}

NOINLINE void check_after_poll(const struct verbs_cq *cq)
{
	take_lock();
	list_for_each_safe(watch, &busy, struct send_watch, node) {
		if (watch->qp->engine.send_cq != &cq->ring)
			continue;
		while (watch->done != watch->head &&
		       before(watch->done, load_relaxed(&watch->qp->engine.sq.retired)))
			look_again(watch, watch->done++);
		if (before(watch->fresh, watch->done))
			watch->fresh = watch->done;
		if (watch->done == watch->head)
			list_remove(&watch->node);
	}
	release_lock();
}

void check_forget_key(uint32_t key)
{
	take_lock();
	list_for_each(watch, &busy, struct send_watch, node) {
		for (uint32_t at = watch->done; at != watch->head; at++) {
			struct watched_send *send = wq_at(&watch->sends, at);

			for (uint32_t i = 0; i < send->count; i++)
				if (send->buffers[i].key == key)
					send->buffers[i].memory = NULL;
		}
	}
	release_lock();
}
