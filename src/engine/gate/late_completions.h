/* --hostile: an engine's completions wait in one line, and then reach their CQs in a burst. */
#pragma once

#include "engine/gate/state.h"

void late_completions_release(struct hostile_engine *hostile);

/* The function of the line's timer. */
void late_completions_due(struct timer *timer);
