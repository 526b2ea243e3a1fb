/* CQ moderation. A CQ has no timer, so the QP whose completion begins a period also ends it. */
#pragma once

#include "engine/state.h"

/* cq_push() has held an event back. */
void moderation_begin(struct qp *qp, struct cq *cq);

/* Raises the events that wait for this QP's timers. */
void moderation_end(struct qp *qp);
