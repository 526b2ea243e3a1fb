/* Carries out the commands of `urnic fault`, and has those that ask for facts answered. */
#include "device/commands.h"

#include "base/log.h"
#include "base/trace.h"
#include "device/gates.h"
#include "device/lanes.h"
#include "device/listeners.h"
#include "device/report.h"
#include "device/xrc.h"
#include "engine/completion.h"

static uint32_t fail_qp(struct lane *lane, uint32_t qpn)
{
	lane_lock(lane);

	struct qp *qp = engine_find_qp(&lane->engine, qpn);
	bool found = qp || lane_fail_target(lane, qpn);

	if (qp && qp->state != IBV_QPS_ERR) {
		trace_mark(TRACE_ORDER, .subject = qpn, .detail = ORDER_FAIL_QP);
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
		complain("agent: %s", command->line);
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
		report_queues(command, fds->fds[0]);
	else
		report_outcome(fds->fds[0], report);
}
