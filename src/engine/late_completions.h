/* --hostile: an engine's completions wait in one line, and then reach their CQs in a burst. */
#pragma once

#include "engine/state.h"

/* Returns false if the completion is to be pushed now. None is then ahead of it. */
bool late_completions_add(struct qp *qp, struct cq *cq, const struct cqe *cqe, bool solicited);

void late_completions_release(struct hostile_engine *hostile);

/* The function of the line's timer. */
void late_completions_due(struct timer *timer);
