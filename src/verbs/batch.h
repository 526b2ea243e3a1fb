/* Adding to an open batch, for a front end that has ibv_wr_*() calls of its own. */
#pragma once

#include "verbs/handles.h"

/* The first error fails the batch. 0 is none. */
void batch_note(struct qp_object *qp, int err);

/* Ends the last request, and begins one. Returns NULL once the batch has failed. */
struct send_wqe *batch_begin(struct qp_object *qp, enum wqe_op op);

/* Takes up one of the current request's needs. Returns NULL if it has no such need. */
struct send_wqe *batch_supply(struct qp_object *qp, bool *need);
