/*
 * For --check: what is too late on a card, and in time here only because a message waits in its
 * ring or socket until somebody takes it.
 */
#pragma once

#include "objects/qp_state.h"

/* After a post to an empty receive queue, at position `first`. The lane's lock is held. */
void check_recv_in_time(struct qp_object *qp, uint32_t first);

/* After a CQ that was not armed has been armed. */
void check_armed_in_time(struct cq_object *cq);

/* The program takes an event of this CQ. */
void check_event_was_due(struct cq_object *cq);
