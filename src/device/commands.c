/* Answers `urnic stat`, `urnic fault` and netlink, each straight to the asker's socket. */
#include "device/commands.h"

#include <poll.h>

#include "base/log.h"
#include "device/card.h"
#include "device/lane_state.h"
#include "engine/completion.h"

#define READER_PATIENCE (200 * MILLISECOND)

/* `size` is that of the facts in it. */
static bool send_report(int fd, const struct report *report, size_t size)
{
	struct iovec data = { (void *)report, REPORT_HEADER_SIZE + size };

	do {
		if (sys_sendmsg(fd, &(struct msghdr){ .msg_iov = &data, .msg_iovlen = 1 },
				MSG_DONTWAIT) >= 0)
			return true;
	} while (errno == EAGAIN && sys_wait(fd, POLLOUT, READER_PATIENCE));
	return false;
}

static void describe(struct qp_facts *facts, const struct lane *lane, const struct qp *qp)
{
	const struct work_queue *rq = qp->srq ? &qp->srq->queue : &qp->rq;

	if (qp->srq)
		lock_take(&qp->srq->lock, RANK_SRQ);
	*facts = (struct qp_facts){
		qp_number(qp),
		qp->dest_qp,
		qp->service,
		qp->state,
		(uint8_t)lane->device,
		qp->link && qp->service != SERVICE_RAW,
		qp->srq != NULL,
		qp->route,
		qp->sq.head - load_relaxed(&qp->sq.retired),
		qp->sq.depth,
		rq->head - rq->tail,
		rq->depth,
		qp->req.bytes + qp->resp.bytes_read,
		qp->resp.bytes + qp->req.bytes_read,
		qp->req.retransmissions,
		qp->req.rnr_waits,
	};
	if (qp->srq)
		lock_release(&qp->srq->lock, RANK_SRQ);
}

/* The lane is not held while the reader is waited for. */
static bool report_lane(struct lane *lane, struct report *report, int fd)
{
	for (uint32_t index = 0; index < QPS_PER_LANE;) {
		uint32_t count = 0;

		lane_lock(lane);
		for (; index < QPS_PER_LANE && count < FACTS_PER_REPORT; index++)
			if (lane->engine.qps[index])
				describe(&report->qps[count++], lane, lane->engine.qps[index]);
		lane_unlock(lane);
		if (count && !send_report(fd, report, count * sizeof(report->qps[0])))
			return false;
	}
	return true;
}

/* All is copied first, so that no lock is held while the reader is waited for. */
static bool report_objects(const struct device_command *command, struct report *report, int fd)
{
	const size_t each = sizeof(struct object_facts);
	struct object_listing listing = { command, sys_pages(LISTING_CAPACITY * each) };
	bool ok = listing.objects;

	if (ok)
		card_list(&listing);
	for (uint32_t sent = 0; ok && sent < listing.count; sent += FACTS_PER_REPORT) {
		size_t size = MIN(listing.count - sent, FACTS_PER_REPORT) * each;

		memcpy(report->objects, listing.objects + sent, size);
		ok = send_report(fd, report, size);
	}
	sys_unmap(listing.objects, LISTING_CAPACITY * each);
	return ok;
}

static bool fail_qp(struct lane *lane, uint32_t qpn)
{
	lane_lock(lane);

	struct qp *qp = engine_find_qp(&lane->engine, qpn);

	if (qp && qp->state != IBV_QPS_ERR) {
		explain("QP %#x: moves to ERR, as `urnic fault` asks", qpn);
		lane_drain(lane);
		qp->raise(qp, IBV_EVENT_QP_FATAL);
		qp_enter_error(qp);
		lane_kick(lane);
	}
	lane_unlock(lane);
	return qp;
}

static void carry_out(struct device_command *command, int report_fd)
{
	static struct report report;

	report.process = command->process;
	report.affected = 0;
	command->line[sizeof(command->line) - 1] = '\0';
	if (command->what == DEVICE_COMMAND_RESCAN)
		card_rescan(command->devices);
	else if (command->what == DEVICE_COMMAND_FAIL_DEVICE)
		report.affected = card_fail(command->devices);
	else if (command->what == DEVICE_COMMAND_EXPLAIN)
		log_line("agent: %s", command->line);
	else if (command->what == DEVICE_COMMAND_LIST &&
		 !report_objects(command, &report, report_fd))
		return;
	for (uint32_t index = 0; index < MAX_LANES; index++) {
		struct lane *lane = card_lane(index);

		if (lane && command->what == DEVICE_COMMAND_FAIL_QP)
			report.affected += fail_qp(lane, command->qpn);
		if (lane && command->what == DEVICE_COMMAND_REPORT &&
		    !report_lane(lane, &report, report_fd))
			return;
	}
	if (report_fd >= 0)
		send_report(report_fd, &report, 0);
}

void commands_take(struct message *message, const struct fd_list *fds)
{
	carry_out(&message->command, fds->count ? fds->fds[0] : -1);
}
