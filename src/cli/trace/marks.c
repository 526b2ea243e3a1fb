/* Gives each mark its name and its arguments. */
#include "cli/trace/marks.h"

#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>

#include "abi/cm_events.h"
#include "base/text.h"
#include "base/trace.h"
#include "cli/lab/hosts.h"
#include "engine/transitions.h"
#include "fault/rules.h"

#define NAME_SIZE 96

/* In an event, their numbers follow those of enum trace_order. */
static const char *const own_faults[] = { "link-down", "link-up",     "link",
					  "partition", "crash",	      "heal",
					  "rules",     "reset",	      "switch-down",
					  "switch-up", "pause-storm", "pause-storm off" };

static char own_trace[PATH_MAX];

void marks_remember_trace(void)
{
	snprintf(own_trace, sizeof(own_trace), "%s", getenv("URNIC_TRACE") ?: "");
}

/* An event's `value` and `length` hold the start of a switch's label, and its `number` a port. */
union switch_label {
	char text[sizeof(uint64_t) + sizeof(uint32_t)];
	struct {
		uint64_t value;
		uint32_t length;
	};
};

static void mark(const char *name, uint32_t number, union switch_label label)
{
	trace_open(text_trim(own_trace), 1);
	for (uint32_t i = 0; i < ARRAY_SIZE(own_faults); i++)
		if (text_is(name, own_faults[i]))
			trace_mark(TRACE_ORDER, .number = number, .value = label.value,
				   .length = label.length, .detail = ORDERS + i);
}

void mark_own_fault(const char *name, uint32_t host)
{
	mark(name, host, (union switch_label){ .text = "" });
}

void mark_switch_fault(const char *name, const char *label, uint32_t port)
{
	union switch_label start = { .text = "" };

	memcpy(start.text, label, strnlen(label, sizeof(start.text)));
	mark(name, port, start);
}

static void draw_place(struct chrome *chrome, const struct trace_event *event)
{
	union switch_label label = { .value = event->value, .length = event->length };

	if (event->value)
		chrome_text(chrome, "switch", "%.*s", (int)sizeof(label.text), label.text);
	if (event->value && event->number)
		chrome_number(chrome, "port", event->number);
	else if (event->number)
		chrome_text(chrome, "host", HOST_NAME, event->number);
}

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
		if (event->detail < ORDERS) {
			chrome_mark(chrome, row, "fault", order_name(event->detail), stamped->time);
			break;
		}
		snprintf(name, sizeof(name), "fault: %s",
			 own_faults[(event->detail - ORDERS) % ARRAY_SIZE(own_faults)]);
		chrome_mark(chrome, row, "fault", name, stamped->time);
		draw_place(chrome, event);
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
