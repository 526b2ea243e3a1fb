/* Gathers the facts of QPs, CQs, events and threads, and sends them in a memfd. */
#include "device/report.h"

#include <poll.h>
#include <sys/uio.h>

#include "base/sys.h"
#include "device/lanes.h"
#include "device/listeners.h"
#include "engine/facts.h"
#include "host/threads.h"

/* Only the reports of hundreds of processes can fill the reader's socket. */
#define READER_PATIENCE (200 * MILLISECOND)

/* Only the pages that are reached cost memory. */
struct gathering {
	struct report report;
	struct qp_facts qps[MAX_QP + MAX_LANES * MAX_XRC_TARGETS];
	struct cq_facts cqs[MAX_CQ];
	struct event_facts events[MAX_CM_IDS];
	struct thread_survey threads;
};

/* If no memfd can be made, the report goes without, and the reader says that facts are missing. */
static void send_report(int socket, struct report report, const struct iovec *parts, size_t count)
{
	struct message message = { .type = MESSAGE_REPORT, .report = report };
	struct fd_list fds = { 0 };
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += parts[i].iov_len;
	if (size)
		fd_list_add(&fds, fd_private(sys_sealed_memfd("urnic-report", size)));
	for (size_t i = 0; i < count && fds.count; i++)
		if (sys_write(fds.fds[0], parts[i].iov_base, parts[i].iov_len) !=
		    (ssize_t)parts[i].iov_len)
			fd_list_close(&fds);
	while (message_send(socket, &message, &fds) == EAGAIN &&
	       sys_wait(socket, POLLOUT, READER_PATIENCE))
		;
	fd_list_close(&fds);
}

void report_outcome(int socket, struct report report)
{
	send_report(socket, report, NULL, 0);
}

static void add_qp(struct gathering *all, const struct lane *lane, struct qp *qp, nanos now)
{
	if (all->report.count == ARRAY_SIZE(all->qps))
		return;

	struct qp_facts *facts = &all->qps[all->report.count++];

	qp_describe(qp, facts, now);
	facts->device = (uint8_t)lane->device;
	facts->lost = lane->dead;
}

static void add_lane(struct gathering *all, struct lane *lane)
{
	nanos now = sys_now();

	all->report.activity.polls += load_relaxed(&lane->polls);
	lane_lock(lane);
	for (uint32_t qp = 0; qp < QPS_PER_LANE; qp++)
		if (lane->engine.qps[qp])
			add_qp(all, lane, lane->engine.qps[qp], now);
	for_each_xrc_responder(qp, lane->engine.xrc)
		if (qp->state != IBV_QPS_RESET && !lane->dead)
			add_qp(all, lane, qp, now);
	lane_unlock(lane);
}

static void add_lost_lanes(struct gathering *all)
{
	card_lock();
	list_for_each(lane, &card.all_lanes, struct lane, node)
		if (lane->failed_in == getpid() && lane->occupants)
			add_lane(all, lane);
	card_unlock();
}

static void add_threads(struct gathering *all)
{
	struct activity *activity = &all->report.activity;

	threads_survey(&all->threads);
	activity->runs = all->threads.program_runs;
	activity->card_runs = all->threads.ours_run;
	activity->cpu_time = sys_clock(CLOCK_PROCESS_CPUTIME_ID);
	activity->cpu_time -= MIN(sys_clock(CLOCK_THREAD_CPUTIME_ID), activity->cpu_time);
	for (struct cq_facts *cq = all->cqs; cq < all->cqs + all->report.cq_count; cq++) {
		cq->awaited |= threads_await(&all->threads, cq->channel);
		if (!cq->awaited && cq->unpolled)
			cq->awaited = threads_await_file(&all->threads, cq->channel);
		/* A thread that was handed the event would have read it, or would be running. */
		if (cq->unread_events && !activity->runs)
			cq->awaited |= threads_have_muted(&all->threads, cq->channel);
		activity->awaits |= cq->awaited;
	}
}

static void gather_and_send(const struct device_command *command, int socket, bool has_card)
{
	struct gathering *all = sys_pages(sizeof(*all));

	if (!all)
		return;

	struct object_listing listing = { .command = command, .cqs = all->cqs };
	struct report *report = &all->report;

	report->process = command->process;
	if (has_card) {
		for_each_lane(lane, &card.table, ALL_LANES)
			add_lane(all, lane);
		if (command->thorough)
			add_lost_lanes(all);
		card_list(&listing);
		report->cq_count = listing.count;
	}
	if (command->thorough) {
		report->event_count = event_queues_describe(all->events, ARRAY_SIZE(all->events));
		add_threads(all);
	}

	const struct iovec parts[] = {
		{ .iov_base = all->qps, .iov_len = report->count * sizeof(*all->qps) },
		{ .iov_base = all->cqs, .iov_len = report->cq_count * sizeof(*all->cqs) },
		{ .iov_base = all->events, .iov_len = report->event_count * sizeof(*all->events) },
	};

	send_report(socket, *report, parts, ARRAY_SIZE(parts));
	sys_unmap(all, sizeof(*all));
}

void report_queues(const struct device_command *command, int socket)
{
	gather_and_send(command, socket, true);
}

void report_events(const struct device_command *command, int socket)
{
	gather_and_send(command, socket, false);
}

void report_objects(const struct device_command *command, int socket)
{
	const size_t each = sizeof(struct object_facts);
	struct object_listing listing = { .command = command,
					  .objects = sys_pages(LISTING_CAPACITY * each) };

	if (!listing.objects)
		return;
	card_list(&listing);
	send_report(socket, (struct report){ .process = command->process, .count = listing.count },
		    &(struct iovec){ .iov_base = listing.objects, .iov_len = listing.count * each },
		    1);
	sys_unmap(listing.objects, LISTING_CAPACITY * each);
}
