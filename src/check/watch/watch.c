/* Follows the verbs: what is posted, what is polled, and what ends. */
#include "check/watch/watch.h"

#include <stdlib.h>

#include "base/valgrind.h"
#include "check/watch/buffers.h"
#include "check/watch/contents.h"
#include "check/watch/observer.h"
#include "check/watch/requests.h"
#include "check/watch/tools.h"
#include "client/fork.h"
#include "device/regions.h"

/* An SRQ's entry is free again before its completion is polled. */
#define SRQ_RECORDS_PER_ENTRY 2

bool watching;

static struct lock lock;
static struct list watches = LIST_INIT(watches);
static bool any_unseen;

void watch_lock(void)
{
	lock_take(&lock, RANK_CHECK);
}

void watch_unlock(void)
{
	lock_release(&lock, RANK_CHECK);
}

static void in_child(void)
{
	list_for_each(watch, &watches, struct watch, node)
		requests_forget(watch);
	owned = (struct owned){ 0 };
	contents_forget();
}

bool watch_start(void)
{
	static const struct fork_hooks hooks = { .freeze = watch_lock,
						 .thaw = watch_unlock,
						 .in_child = in_child };
	bool wanted = checking || tools_present() ||
		      takes_liberty(&settings_get()->hostility, LIBERTY_JUNK);
	struct key_table *table = wanted ? regions_table() : NULL;

	if (!table)
		return false;
	table->observer = &watch_observer;
	on_fork(FORK_CHECK, &hooks);
	watching = true;
	return true;
}

static struct watch *new_watch(const struct object *object, const struct qp *qp, const void *pd,
			       uint32_t capacity, uint32_t max_sge)
{
	size_t stride = sizeof(struct watched_request) + max_sge * sizeof(struct watched_buffer);
	struct watch *watch = malloc(sizeof(*watch) + capacity * stride);

	if (!watch)
		return NULL;
	*watch = (struct watch){ .busy_node = LIST_INIT(watch->busy_node),
				 .object = object,
				 .qp = qp,
				 .by = { .table = regions_table(), .pd = pd },
				 .capacity = capacity,
				 .stride = (uint32_t)stride };
	requests_forget(watch);
	watch_lock();
	list_append(&watches, &watch->node);
	watch_unlock();
	return watch;
}

/* NULL for any other object. */
static struct qp_object *as_queue_pair(struct object *object)
{
	if (object->kind != OBJECT_QP && object->kind != OBJECT_WQ)
		return NULL;

	struct qp_object *qp = container_of(object, struct qp_object, object);

	return qp_has_queues(qp) ? qp : NULL;
}

static bool watch_qp(struct qp_object *qp)
{
	const struct qp *engine = &qp->engine;

	qp->send_watch = new_watch(&qp->object, engine, engine->who.pd, engine->sq.depth,
				   engine->sq.max_sge);
	qp->recv_watch = new_watch(&qp->object, engine, engine->who.pd, engine->rq.depth,
				   engine->rq.max_sge);
	return qp->send_watch && qp->recv_watch;
}

static bool watch_srq(struct srq_object *srq)
{
	const struct work_queue *queue = &srq->ring.queue;

	srq->watch = new_watch(&srq->object, NULL, srq->ring.pd,
			       SRQ_RECORDS_PER_ENTRY * queue->depth, queue->max_sge);
	return srq->watch;
}

bool watch_object(struct object *object)
{
	if (object->kind == OBJECT_SRQ)
		return watch_srq(container_of(object, struct srq_object, object));
	return !as_queue_pair(object) || watch_qp(as_queue_pair(object));
}

bool watch_grow_srq(struct srq_object *srq, uint32_t depth)
{
	watch_lock();

	bool grown = requests_grow(srq->watch, SRQ_RECORDS_PER_ENTRY * depth);

	watch_unlock();
	return grown;
}

static void watch_free(struct watch **watch)
{
	if (!*watch)
		return;
	watch_lock();
	requests_end_all(*watch);
	list_remove(&(*watch)->node);
	watch_unlock();
	requests_free_blocks(*watch);
	free(*watch);
	*watch = NULL;
}

void watch_forget_object(struct object *object)
{
	struct qp_object *qp = as_queue_pair(object);

	if (object->kind == OBJECT_SRQ)
		watch_free(&container_of(object, struct srq_object, object)->watch);
	if (qp) {
		watch_free(&qp->send_watch);
		watch_free(&qp->recv_watch);
	}
}

static void add_request(struct watch *watch, uint64_t wr_id, enum role role,
			const struct ibv_sge *list, uint32_t count, const struct place *place)
{
	uint8_t flushed_from = role == ROLE_RECEIVE ? IBV_QPS_ERR : IBV_QPS_SQE;

	if (!count || (watch->qp && watch->qp->state >= flushed_from))
		return;

	struct watched_request *request = request_new(watch);

	request->wr_id = wr_id;
	request->place = *place;
	request->position = watch->next;
	request->role = role;
	request->count = (uint8_t)count;
	for_each_buffer(buffer, request) *buffer =
		(struct watched_buffer){ .request = request, .sge = *list++ };
	for_each_buffer(buffer, request) buffer_begin(buffer);
}

static uint32_t peer_of(const struct qp *qp, const struct send_wqe *wqe)
{
	if (qp->kind == QP_DC_INITIATOR)
		return wq_dc_peer(&qp->sq, wqe)->qpn;
	return qp->kind == QP_UD ? wqe->datagram.qpn : qp->dest_qp;
}

static void add_send(struct watch *watch, const struct send_wqe *wqe, const struct place *place)
{
	struct ibv_sge word = { 0 };
	bool is_word = wqe_is_atomic(wqe) && wqe->num_sge && wqe->sge->length > wqe->length;
	/* Nobody sees what a DUMP has read, so the program may go on writing there. */
	uint32_t count = wqe_is_local(wqe) ? 0 : is_word ? 1 : wqe->num_sge;

	if (!wqe_is_local(wqe))
		watch->peer = peer_of(watch->qp, wqe);
	if (wqe->flags & WQE_INLINE)
		valgrind_define(wqe->sge, wqe->length);
	/* An atomic uses only the start of its buffer. */
	if (is_word)
		word = (struct ibv_sge){ wqe->sge->addr, wqe->length, wqe->sge->lkey };
	add_request(watch, wqe->wr_id, wqe_awaits_response(wqe) ? ROLE_RESULT : ROLE_SEND,
		    is_word ? &word : wqe->sge, count, place);
	watch->unsignalled = wqe->flags & WQE_SIGNALLED ? 0 : watch->unsignalled + 1;
}

NOINLINE void watch_inline(uintptr_t address, size_t length)
{
	if (reentered())
		return;
	watch_lock();
	buffers_remove_junk(address, address + MIN(length, UINTPTR_MAX - address));
	watch_unlock();
}

NOINLINE void watch_sends(struct qp_object *qp, const struct place *place)
{
	const struct work_queue *sq = &qp->engine.sq;
	struct watch *watch = qp->send_watch;

	watch_lock();
	watch->by.qpn = qp->object.number;
	while (!list_empty(&watch->answered))
		request_end(list_first(&watch->answered, struct watched_request, node));
	for (; watch->next != sq->head; watch->next++)
		add_send(watch, wq_at(sq, watch->next), place);
	store_relaxed(&any_unseen, checking);
	if (sq->depth && watch->unsignalled >= wq_capacity(sq) && qp->engine.state == IBV_QPS_RTS)
		finding(FINDING_QUEUE,
			"%s: all %u entries of its send queue hold unsignalled requests, so no completion can ever free one; the last was posted at %s",
			OBJECT_TEXT(&qp->object), wq_capacity(sq), PLACE_TEXT(place));
	watch_unlock();
}

NOINLINE void watch_receives(struct watch *watch, const struct work_queue *queue,
			     const struct place *place)
{
	if (!watch)
		return;
	watch_lock();
	for (; watch->next != queue->head; watch->next++) {
		const struct recv_wqe *wqe = wq_at(queue, watch->next);

		add_request(watch, wqe->wr_id, ROLE_RECEIVE, wqe->sge, wqe->num_sge, place);
	}
	watch_unlock();
}

void watch_pass_over(struct watch *watch, const struct work_queue *queue)
{
	if (!watch)
		return;
	watch_lock();
	watch->next = queue->head;
	watch->unsignalled = 0;
	watch_unlock();
}

NOINLINE void watch_before_poll(void)
{
	if (!load_relaxed(&any_unseen))
		return;
	watch_lock();
	store_relaxed(&any_unseen, false);
	requests_check_unseen();
	watch_unlock();
}

/* Entries before it may be for headers that nobody reads, and those after it were not needed. */
static const struct watched_buffer *last_filled(const struct watched_request *request,
						uint32_t length)
{
	const struct watched_buffer *buffer = request->buffers;

	for (; buffer < request->buffers + request->count - 1 && length > buffer->sge.length;
	     buffer++)
		length -= buffer->sge.length;
	return buffer;
}

static void complete(struct watched_request *request, const struct ibv_wc *wc)
{
	if (!wc->status)
		request_check(request);
	if (!wc->status && wc->opcode == IBV_WC_RECV && wc->byte_len)
		buffer_check_unshared(last_filled(request, wc->byte_len));
	request_end(request);
}

/* Returns whether one of them has fetched something from the peer. */
static bool complete_in_order(struct list *requests, const struct cqe *cqe)
{
	bool fetched = false;

	list_for_each_safe(request, requests, struct watched_request, node) {
		bool is_later = !before(request->position, cqe->position);

		/* Requests may be answered out of their order. */
		if (is_later && requests == &request->watch->open)
			break;
		if (is_later)
			continue;
		fetched |= request->role == ROLE_RESULT;
		complete(request, &cqe->wc);
	}
	return fetched;
}

static void complete_shared(struct watch *watch, const struct cqe *cqe)
{
	list_for_each(request, &watch->open, struct watched_request, node) {
		if (request->position + 1 == cqe->position && !cqe->of_tag) {
			complete(request, &cqe->wc);
			return;
		}
	}
}

static void end_flushed(struct qp_object *qp, enum ibv_qp_state state)
{
	requests_end_all(qp->send_watch);
	if (state == IBV_QPS_ERR || state == IBV_QPS_RESET)
		requests_end_all(qp->recv_watch);
}

static void complete_for_srq(const struct srq_object *srq, const struct cqe *cqe)
{
	watch_lock();
	complete_shared(srq->watch, cqe);
	if (!cqe->wc.status)
		requests_take_news(NULL, 0);
	watch_unlock();
}

NOINLINE void watch_completion(const struct cqe *cqe)
{
	struct work_queue *queue = wq_by_number(cqe->queue);

	if (queue->role == QUEUE_OF_SRQ) {
		complete_for_srq(container_of(queue, struct srq_object, ring.completions), cqe);
		return;
	}

	bool receives = queue->role == QUEUE_RECEIVES;
	struct qp_object *qp = receives ? container_of(queue, struct qp_object, engine.rq)
					: container_of(queue, struct qp_object, engine.sq);
	struct watch *watch = receives ? qp->recv_watch : qp->send_watch;

	watch_lock();
	complete_in_order(&watch->answered, cqe);
	if (receives && qp->srq)
		complete_shared(qp->srq->watch, cqe);
	else if (complete_in_order(&watch->open, cqe))
		requests_take_news(&qp->engine, cqe->position);
	if (cqe->wc.status)
		end_flushed(qp, load_relaxed(&qp->engine.state));
	else if (receives)
		requests_take_news(&qp->engine, cqe->answers);
	watch_unlock();
}

void watch_stopped(struct qp_object *qp, enum ibv_qp_state state)
{
	watch_lock();
	end_flushed(qp, state);
	if (state == IBV_QPS_RESET)
		qp->send_watch->next = qp->recv_watch->next = qp->send_watch->unsignalled = 0;
	watch_unlock();
}

void watch_forget_region(const struct region *region)
{
	struct ranges *sets[] = { &owned.read, &owned.exclusive, &owned.shared };
	uintptr_t end = region->base + MIN(region->length, UINTPTR_MAX - region->base);

	watch_lock();
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
		ranges_for_each(range, sets[i], region->base, end)
		{
			if (buffer_of(range)->sge.lkey != region->key)
				continue;
			tools_completed(buffer_of(range)->request);
			buffer_end(buffer_of(range));
		}
	}
	watch_unlock();
}

static size_t add_user(const struct watch *watch, uint32_t *users, size_t count, size_t most)
{
	for (size_t i = 0; watch->qp && i < count; i++)
		if (users[i] == qp_number(watch->qp))
			return count;
	/* An SRQ does not know its QPs. */
	if (!watch->qp || count == most)
		return most + 1;
	users[count] = qp_number(watch->qp);
	return count + 1;
}

size_t watch_find_users(const struct region *region, uint32_t *users, size_t most)
{
	const struct ranges *sets[] = { &owned.read, &owned.exclusive, &owned.shared };
	uintptr_t end = region->base + MIN(region->length, UINTPTR_MAX - region->base);
	size_t count = 0;

	/* The buffers of these are not watched. */
	if (region->kind != REGION_PLAIN || load_relaxed(&region->displaced) ||
	    !region_backing(region)->has_addresses)
		return most + 1;
	watch_lock();
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
		ranges_for_each(range, sets[i], region->base, count <= most ? end : 0)
		{
			if (buffer_of(range)->sge.lkey == region->key)
				count = add_user(buffer_of(range)->request->watch, users, count,
						 most);
		}
	}
	watch_unlock();
	return count;
}

struct place watch_place(const struct watch *watch, uint32_t position)
{
	struct place place = { 0 };

	watch_lock();
	list_for_each(request, &watch->open, struct watched_request, node)
		if (request->position == position)
			place = request->place;
	watch_unlock();
	return place;
}
