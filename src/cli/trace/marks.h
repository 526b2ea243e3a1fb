/* The events that are shown as a moment: faults, resends, states and the like. */
#pragma once
#include "cli/trace/chrome.h"
#include "cli/trace/parts.h"

bool is_mark(const struct stamped_event *stamped);

void draw_mark(struct chrome *chrome, struct row row, const struct stamped_event *stamped);

/* Before options_pick(), which drops the variable that names the trace. */
void marks_remember_trace(void);

/*
 * Marks a fault that strikes no process in particular, on this command's own track, if the job is
 * traced. `name` is the word after `urnic fault`, and `host` is that of a lab, or 0.
 */
void mark_own_fault(const char *name, uint32_t host);
/* The same for one of a lab's switches, or unless it is 0 for one port there. */
void mark_switch_fault(const char *name, const char *label, uint32_t port);
