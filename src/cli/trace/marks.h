/* The events that are shown as a moment: faults, resends, states and the like. */
#pragma once
#include "cli/trace/chrome.h"
#include "cli/trace/parts.h"

bool is_mark(const struct stamped_event *stamped);

void draw_mark(struct chrome *chrome, struct row row, const struct stamped_event *stamped);
