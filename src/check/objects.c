/* Finds leaks, unacknowledged events, and regions that are deregistered while in use. */
#include "check/objects.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "check/watch/watch.h"

#define MAX_FRAMES 16
#define LEAKS_SHOWN 20
#define MAX_USERS 64
/* Another thread may be just about to acknowledge. */
#define ACKNOWLEDGEMENT_NAPS 1000

/* Names the verb and the place in the program that is calling it. May be NULL. */
static char *find_origin(const char *verb)
{
	void *frames[MAX_FRAMES];
	int count = backtrace(frames, MAX_FRAMES);
	bool within = false;
	Dl_info ours, info;
	char *text = NULL;

	dladdr(&open_contexts, &ours);
	for (int i = 0; i < count; i++) {
		struct link_map *object;
		/* The call itself, since the line after it may be another. */
		char *call = (char *)frames[i] - 1;

		if (!dladdr1(call, &info, (void **)&object, RTLD_DL_LINKMAP))
			continue;
		within |= info.dli_fbase == ours.dli_fbase;
		if (!within || info.dli_fbase == ours.dli_fbase ||
		    strstr(info.dli_fname, "librdmacm"))
			continue;
		return asprintf(&text, "%s() at %s+%#lx%s%s", verb, info.dli_fname,
				(unsigned long)((uintptr_t)call - object->l_addr),
				info.dli_sname ? " in " : "", info.dli_sname ?: "") < 0
			       ? NULL
			       : text;
	}
	return asprintf(&text, "%s()", verb) < 0 ? NULL : text;
}

static void note_origin(struct object *object)
{
	if (!checking)
		return;
	object->origin = find_origin(object_verb(object));
	object->creator = getpid();
}

static const struct event *completion_event(const struct object *object)
{
	return object->kind == OBJECT_CQ
		       ? &container_of(object, struct cq_object, object)->completion
		       : NULL;
}

static void report_unacknowledged(const struct object *object, const struct event *event,
				  const char *consequence)
{
	uint32_t count = load_relaxed(&event->unacknowledged);

	if (count)
		finding(FINDING_EVENT, "%s: %u %s events were never acknowledged%s",
			OBJECT_TEXT(object), count,
			event == completion_event(object) ? "completion" : "asynchronous",
			consequence);
}

static void check_acknowledged(const struct object *object, const struct event *event)
{
	if (!checking)
		return;
	for (int naps = 0; naps < ACKNOWLEDGEMENT_NAPS && load_relaxed(&event->unacknowledged);
	     naps++)
		sys_sleep(MILLISECOND);
	report_unacknowledged(object, event, ", so its destruction waits for ever");
}

static void report_events(const struct object *object)
{
	if (completion_event(object))
		report_unacknowledged(object, completion_event(object), "");
	for (int i = 0; i < object->event_count; i++)
		report_unacknowledged(object, &object->events[i], "");
}

static void report_leaks(struct context *context, const char *when)
{
	pid_t pid = getpid();
	uint32_t leaks = 0;

	/* The program may have tried, and had EIO. */
	if (load_acquire(&context->listener.removed))
		return;
	for (int kind = 0; kind < OBJECT_KINDS; kind++) {
		list_for_each(object, &context->objects[kind], struct object, node) {
			/* A forked child need not free its parent's. */
			if (object->creator != pid)
				continue;
			report_events(object);
			leaks += log_finding(leaks < LEAKS_SHOWN ? &log_always : &log_never,
					     FINDING_LEAK, "%s: leaked %s", OBJECT_TEXT(object),
					     when);
		}
	}
	if (leaks > LEAKS_SHOWN)
		log_line("check: %u more objects leaked %s", leaks - LEAKS_SHOWN, when);
}

/* No lock is waited for: exit() may come from a signal handler that interrupted its holder. */
static void report_at_exit(int status, void *unused)
{
	(void)status;
	(void)unused;
	if (!lock_try(&contexts_lock, RANK_CONTEXTS))
		return;
	list_for_each(context, &open_contexts, struct context, node) {
		if (lock_try(&context->lock, RANK_OBJECTS)) {
			report_leaks(context, "at exit");
			lock_release(&context->lock, RANK_OBJECTS);
		}
	}
	contexts_release_lock();
}

/* What a destructor registers runs after all other destructors, which may yet free their objects.
 */
static __attribute__((destructor)) void report_last(void)
{
	if (!checking)
		return;
	/* Handlers run in reverse, so the status is settled after the leaks. */
	on_exit(log_exit_on_findings, NULL);
	on_exit(report_at_exit, NULL);
}

void check_context_closing(struct context *context)
{
	report_leaks(context, "at ibv_close_device()");
}

static bool list_has_key(const struct ibv_sge *list, uint32_t count, uint32_t key)
{
	while (count && list[count - 1].lkey != key)
		count--;
	return count;
}

static void report_use(const struct mr *mr, const struct qp_object *qp, const char *what,
		       uint64_t wr_id, struct place place)
{
	finding(FINDING_REGION, "%s: deregistered while %s %#llx of QP %#x still uses it%s%s",
		OBJECT_TEXT(&mr->object), what, (unsigned long long)wr_id, qp->object.number,
		place.calls[0] ? "; it was posted at " : "", PLACE_TEXT(&place));
}

static void check_queues(const struct qp *engine_qp, const void *argument)
{
	const struct qp_object *qp = container_of(engine_qp, struct qp_object, engine);
	const struct mr *mr = argument;
	const struct work_queue *sq = &qp->engine.sq,
				*rq = qp->engine.srq ? &qp->engine.srq->queue : &qp->engine.rq;

	for (uint32_t at = sq->tail; at != sq->head; at++) {
		const struct send_wqe *wqe = wq_at(sq, at);

		if (list_has_key(wqe->sge, wqe->num_sge, mr->region.key)) {
			report_use(mr, qp, "request", wqe->wr_id, watch_place(qp->send_watch, at));
			return;
		}
	}
	for (uint32_t at = rq->tail; at != rq->head && qp_receives(&qp->engine); at++) {
		const struct recv_wqe *wqe = wq_at(rq, at);

		if (list_has_key(wqe->sge, wqe->num_sge, mr->region.key)) {
			report_use(mr, qp, "receive", wqe->wr_id,
				   watch_place(qp->srq ? qp->srq->watch : qp->recv_watch, at));
			return;
		}
	}
}

/* The watch knows which queues have a buffer in the region, so the other QPs cost nothing. */
void check_unused(const struct mr *mr)
{
	uint32_t users[MAX_USERS];

	if (!watching)
		return;
	card_drain();

	size_t count = watch_find_users(&mr->region, users, MAX_USERS);

	if (count > MAX_USERS)
		card_visit_qps(check_queues, mr);
	for (size_t i = 0; i < count && count <= MAX_USERS; i++)
		card_visit_qp(users[i], check_queues, mr);
}

static void install(void)
{
	static const struct inspector ours = { .allocated = note_origin,
					       .finished = watch_object,
					       .stopped = watch_forget_object,
					       .awaits = check_acknowledged,
					       .qp_flushed = watch_stopped,
					       .srq_grows = watch_grow_srq,
					       .region_ends = watch_forget_region };

	if (watch_start())
		inspector = &ours;
}

void check_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install);
}
