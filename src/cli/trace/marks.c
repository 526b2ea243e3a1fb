/* Gives each mark its name and its arguments. */
#include "cli/trace/marks.h"

#include <string.h>

#include "abi/cm_events.h"
#include "engine/transitions.h"
#include "fault/rules.h"

#define NAME_SIZE 96

bool is_mark(const struct stamped_event *stamped)
{
	return stamped->kind == TRACE_NO_RECEIVE ||
	       (stamped->kind >= TRACE_RESEND && stamped->kind <= TRACE_CM_EVENT);
}

static void draw_fault(struct chrome *chrome, struct row row, const struct stamped_event *stamped)
{
	char name[NAME_SIZE] = "fault:";

	for (int action = 0; action < FAULT_ACTIONS; action++)
		if (stamped->event.detail >> action & 1)
			snprintf(strchr(name, '\0'), sizeof(name) - strlen(name), " %s",
				 fault_action_name(action));
	chrome_mark(chrome, row, "fault", name, stamped->time);
	chrome_number(chrome, "psn", stamped->event.number);
	if (stamped->event.value)
		chrome_number(chrome, "delay_ns", (int64_t)stamped->event.value);
}

static const char *order_name(uint32_t order)
{
	static const char *const names[ORDERS] = {
		[ORDER_FAIL_QP] = "fault: qp",
		[ORDER_HOLD] = "fault: hold",
		[ORDER_RELEASE] = "fault: release",
		[ORDER_FAIL_DEVICE] = "fault: fatal",
		[ORDER_REMOVE_DEVICE] = "device removed",
		[ORDER_PORT_DOWN] = "port down",
		[ORDER_PORT_UP] = "port up",
	};

	return names[order % ORDERS];
}

void draw_mark(struct chrome *chrome, struct row row, const struct stamped_event *stamped)
{
	const struct trace_event *event = &stamped->event;
	char name[NAME_SIZE];

	switch (stamped->kind) {
	case TRACE_NO_RECEIVE:
		chrome_mark(chrome, row, "wait", "no receive is posted", stamped->time);
		break;
	case TRACE_RESEND:
		chrome_mark(chrome, row, "resend", "resend", stamped->time);
		chrome_number(chrome, "packets", event->length);
		break;
	case TRACE_FAULT:
		draw_fault(chrome, row, stamped);
		break;
	case TRACE_STATE:
		chrome_mark(chrome, row, "state", qp_state_name(MIN(event->detail, IBV_QPS_ERR)),
			    stamped->time);
		if (event->number)
			chrome_text(chrome, "peer", "QP %#x", event->number);
		break;
	case TRACE_ORDER:
		chrome_mark(chrome, row, "fault", order_name(event->detail), stamped->time);
		break;
	case TRACE_FAILED_VERB:
		snprintf(name, sizeof(name), "fault: %s fails",
			 fault_target_name(event->detail % FAULT_TARGETS));
		chrome_mark(chrome, row, "fault", name, stamped->time);
		chrome_text(chrome, "error", "%s", strerror((int)event->number));
		break;
	default:
		chrome_mark(chrome, row, "cm", cm_event_name(event->detail), stamped->time);
		chrome_number(chrome, "id", event->number);
		chrome_number(chrome, "port", (int64_t)event->value);
		chrome_number(chrome, "status", (int32_t)event->length);
		break;
	}
	chrome_close(chrome);
}
