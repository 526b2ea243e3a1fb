/* --hostile: completions that reach their CQs late. */
#pragma once

#include "engine/gate/state.h"

/* As gate_complete(), for one that no copy to far memory is ahead of. */
void late_completions_add(struct qp *qp, struct completion_sink *sink, const struct cqe *cqe,
			  completion_delivery *deliver);
