/* A send ring: taking in what the program has rung, and accounting for each request. */
#pragma once
#include "mlx5/rings.h"

/*
 * Hands the engine every entry that has been rung, as far as the QP's own queue has room. Returns
 * whether there was any. The caller holds `posting`, and not the lane's lock.
 */
bool sends_take(struct ring_qp *ring);

/* The rest need the lane's lock. */

/* Gives the requests that verbs have posted their blocks, and moves the doorbell record past them.
 */
void sends_count_posted(struct ring_qp *ring);
/* Before a completion is written. With --check, it looks whether entries have changed. */
void sends_complete(const struct qp_object *qp, const struct cqe *cqe);
/* For --check, where no ring takes the completions: looks at the entries that are in flight. */
void sends_verify_open(struct ring_qp *ring);
/* For `urnic why` and `urnic stat`. */
void sends_describe(struct work_queue *sq, struct qp_facts *facts);
