/* Answers `urnic stat`, `urnic fault` and netlink, each straight to the asker's socket. */
#include "device/commands.h"

#include <poll.h>

#include "base/log.h"
#include "device/gates.h"
#include "device/lanes.h"
#include "device/listeners.h"
#include "device/xrc.h"
#include "engine/completion.h"
#include "engine/gate/gate.h"
#include "engine/xrc_state.h"

/* Only the reports of hundreds of processes can fill the reader's socket. */
#define READER_PATIENCE (200 * MILLISECOND)

/* If no memfd can be made, the report goes without, and the reader says that facts are missing. */
static void send_report(int socket, struct report report, const void *facts, size_t each)
{
	struct message message = { .type = MESSAGE_REPORT, .report = report };
	struct fd_list fds = { 0 };
	size_t size = report.count * each;

	if (size)
		fd_list_add(&fds, fd_private(sys_sealed_memfd("urnic-report", size)));
	if (fds.count && sys_write(fds.fds[0], facts, size) != (ssize_t)size)
		fd_list_close(&fds);
	while (message_send(socket, &message, &fds) == EAGAIN &&
	       sys_wait(socket, POLLOUT, READER_PATIENCE))
		;
	fd_list_close(&fds);
}

static void describe(struct qp_facts *facts, const struct lane *lane, const struct qp *qp)
{
	const struct work_queue *rq = qp->srq ? &qp->srq->queue : &qp->rq;

	if (qp->srq)
		lock_take(&qp->srq->lock, RANK_SRQ);
	*facts = (struct qp_facts){
		qp_number(qp),
		qp->dest_qp,
		qp_service(qp),
		qp->state,
		(uint8_t)lane->device,
		qp->link && !qp_has_frames(qp),
		qp->srq != NULL,
		qp_awaits_release(qp),
		qp->route,
		qp->sq.head - load_relaxed(&qp->sq.retired),
		wq_capacity(&qp->sq),
		rq->head - rq->tail,
		wq_capacity(rq),
		qp->req.bytes + qp->resp.bytes_read,
		qp->resp.bytes + qp->req.bytes_read,
		qp->req.retransmissions,
		qp->req.rnr_waits,
	};
	if (qp->srq)
		lock_release(&qp->srq->lock, RANK_SRQ);
}

static void report_qps(const struct device_command *command, int socket)
{
	const size_t room = sizeof(struct qp_facts) * MAX_LANES * (QPS_PER_LANE + MAX_XRC_TARGETS);
	struct qp_facts *facts = sys_pages(room);
	struct report report = { command->process };

	if (!facts)
		return;
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);
		for (uint32_t qp = 0; qp < QPS_PER_LANE; qp++)
			if (lane->engine.qps[qp])
				describe(&facts[report.count++], lane, lane->engine.qps[qp]);
		for_each_xrc_responder(qp, lane->engine.xrc)
			if (qp->state != IBV_QPS_RESET)
				describe(&facts[report.count++], lane, qp);
		lane_unlock(lane);
	}
	send_report(socket, report, facts, sizeof(*facts));
	sys_unmap(facts, room);
}

static void report_objects(const struct device_command *command, int socket)
{
	const size_t each = sizeof(struct object_facts);
	struct object_listing listing = { command, sys_pages(LISTING_CAPACITY * each) };

	if (!listing.objects)
		return;
	card_list(&listing);
	send_report(socket, (struct report){ command->process, .count = listing.count },
		    listing.objects, each);
	sys_unmap(listing.objects, LISTING_CAPACITY * each);
}

static uint32_t fail_qp(struct lane *lane, uint32_t qpn)
{
	lane_lock(lane);

	struct qp *qp = engine_find_qp(&lane->engine, qpn);
	bool found = qp || lane_fail_target(lane, qpn);

	if (qp && qp->state != IBV_QPS_ERR) {
		explain("QP %#x: moves to ERR, as `urnic fault` asks", qpn);
		lane_drain(lane);
		qp->raise(qp, IBV_EVENT_QP_FATAL);
		qp_enter_error(qp);
		lane_kick(lane);
	}
	lane_unlock(lane);
	return found;
}

static uint32_t on_each_lane(uint32_t (*action)(struct lane *lane, uint32_t qpn), uint32_t qpn)
{
	uint32_t affected = 0;

	for_each_lane(lane, &card.table, ALL_LANES)
		affected += action(lane, qpn);
	return affected;
}

/* Returns how many QPs or contexts the command has affected. */
static uint32_t carry_out(struct device_command *command)
{
	switch (command->what) {
	case DEVICE_COMMAND_RESCAN:
		card_rescan(command->devices);
		break;
	case DEVICE_COMMAND_FAIL_DEVICE:
		return card_fail(command->devices);
	case DEVICE_COMMAND_FAIL_QP:
		return on_each_lane(fail_qp, command->qpn);
	case DEVICE_COMMAND_HOLD_QP:
		return on_each_lane(lane_hold_qp, command->qpn);
	case DEVICE_COMMAND_RELEASE_QP:
		return on_each_lane(lane_release_qp, command->qpn);
	case DEVICE_COMMAND_EXPLAIN:
		command->line[sizeof(command->line) - 1] = '\0';
		log_line("agent: %s", command->line);
		break;
	default:
		break;
	}
	return 0;
}

void commands_take(struct message *message, const struct fd_list *fds)
{
	struct device_command *command = &message->command;
	struct report report = { command->process, carry_out(command) };

	if (!fds->count)
		return;
	if (command->what == DEVICE_COMMAND_LIST)
		report_objects(command, fds->fds[0]);
	else if (command->what == DEVICE_COMMAND_REPORT)
		report_qps(command, fds->fds[0]);
	else
		send_report(fds->fds[0], report, NULL, 0);
}
