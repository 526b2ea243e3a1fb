/* Keeps the records of requests, and settles those that a peer's answer shows to be done. */
#include "check/watch/requests.h"

#include <stdlib.h>

#include "check/watch/buffers.h"
#include "check/watch/contents.h"
#include "check/watch/tools.h"

static struct list busy = LIST_INIT(busy);

static struct watched_request *oldest(const struct list *list)
{
	return list_empty(list) ? NULL : list_first(list, struct watched_request, node);
}

void request_check(struct watched_request *request)
{
	for_each_buffer(buffer, request) contents_check(buffer);
}

static void move_on(struct watched_request *request, struct list *to)
{
	for_each_buffer(buffer, request) buffer_end(buffer);
	list_move(to, &request->node);
}

void request_end(struct watched_request *request)
{
	tools_completed(request);
	move_on(request, &request->watch->spare);
}

void requests_end_all(struct watch *watch)
{
	for (struct watched_request *request;
	     (request = oldest(&watch->answered) ?: oldest(&watch->open));)
		request_end(request);
	list_remove(&watch->busy_node);
}

/* Records that a watch got after its creation. */
struct record_block {
	struct record_block *next;
	char records[];
};

bool requests_grow(struct watch *watch, uint32_t capacity)
{
	uint32_t count = capacity - MIN(capacity, watch->capacity + watch->added);

	if (!count)
		return true;

	struct record_block *block = malloc(sizeof(*block) + (size_t)count * watch->stride);

	if (!block)
		return false;
	block->next = watch->blocks;
	watch->blocks = block;
	watch->added += count;
	while (count--) {
		struct watched_request *request =
			(void *)(block->records + (size_t)count * watch->stride);

		list_append(&watch->spare, &request->node);
	}
	return true;
}

void requests_free_blocks(struct watch *watch)
{
	for (struct record_block *block; (block = watch->blocks); free(block))
		watch->blocks = block->next;
}

struct watched_request *request_new(struct watch *watch)
{
	struct watched_request *request;

	/* An SRQ's entries are free again before their completions are polled, if ever they are. */
	if (list_empty(&watch->spare) && watch->used == watch->capacity)
		request_end(
			list_first(list_empty(&watch->answered) ? &watch->open : &watch->answered,
				   struct watched_request, node));
	if (list_empty(&watch->spare)) {
		request = (void *)((char *)(watch + 1) + (size_t)watch->used++ * watch->stride);
	} else {
		request = container_of(watch->spare.prev, struct watched_request, node);
		list_remove(&request->node);
	}
	*request = (struct watched_request){ .watch = watch };
	list_append(&watch->open, &request->node);
	if (watch->qp && watch == container_of(watch->qp, struct qp_object, engine)->send_watch)
		list_move(&busy, &watch->busy_node);
	return request;
}

/* `polled` says that this is the program's thread, which may go on to use the buffers. */
static void take_news(struct watch *watch, bool is_exact, uint32_t answers, bool polled)
{
	list_for_each_safe(request, &watch->open, struct watched_request, node) {
		if (is_exact && !before(request->position, answers))
			break;
		/* No third party can know that a READ's data has come. */
		if (!is_exact && request->role != ROLE_SEND)
			continue;
		request_check(request);
		move_on(request, &watch->answered);
	}
	for (struct watched_request *request; polled && (request = oldest(&watch->answered));)
		request_end(request);
	if (list_empty(&watch->open) && (polled || !tools_track_threads()))
		list_remove(&watch->busy_node);
}

/* With both ends in one process, a message's own arrival is no answer: a real peer is elsewhere. */
static bool is_own_target(const struct watch *watch, uint32_t qpn)
{
	return watch->peer == qpn && watch->by.qpn != qpn;
}

static bool has_one_peer(const struct qp *qp)
{
	return qp_is_reliable(qp) || qp->kind == QP_UC;
}

void requests_take_news(const struct qp *from, uint32_t answers)
{
	list_for_each_safe(watch, &busy, struct watch, busy_node)
		if (!from || !is_own_target(watch, qp_number(from)))
			take_news(watch, from && watch->qp == from && has_one_peer(from), answers,
				  true);
}

void requests_take_arrival(uint32_t qpn)
{
	list_for_each_safe(watch, &busy, struct watch, busy_node) {
		bool is_exact = watch->by.qpn == qpn && has_one_peer(watch->qp);

		if (!is_own_target(watch, qpn))
			take_news(watch, is_exact, is_exact ? watch->qp->sq.tail : 0, false);
	}
}

void requests_check_unseen(void)
{
	list_for_each(watch, &busy, struct watch, busy_node) {
		for (struct list *at = watch->open.prev; at != &watch->open; at = at->prev) {
			struct watched_request *request =
				container_of(at, struct watched_request, node);

			if (request->seen)
				break;
			request->seen = true;
			if (load_relaxed(&watch->qp->state) < IBV_QPS_SQE)
				request_check(request);
		}
	}
}

void requests_forget(struct watch *watch)
{
	list_init(&watch->answered);
	list_init(&watch->open);
	list_init(&watch->spare);
	list_remove(&watch->busy_node);
	watch->used = 0;
}
