/* Ending work requests: completions, and the flushes that follow an error. */
#pragma once

#include "engine/receives.h"

/* Completes the oldest send. */
void complete_send(struct qp *qp, enum ibv_wc_status status);

/* Copies into resp.recv. Returns the status for its completion. */
enum ibv_wc_status fill_recv(struct qp *qp, uint32_t offset, const void *from, uint32_t length,
			     enum copy_mode mode);

/* Completes resp.recv. The caller sets what depends on the message. */
void complete_recv(struct qp *qp, struct cqe *cqe);
void fail_recv(struct qp *qp, enum ibv_wc_status status);

/* Completes the oldest send with an error, and moves to ERR, or an unreliable QP to SQE. */
void fail_send(struct qp *qp, enum ibv_wc_status status);

/* Moves to ERR, and flushes both queues. Does nothing in ERR. */
void qp_enter_error(struct qp *qp);

/* Flushes whatever the state says must be flushed. */
void qp_flush(struct qp *qp);

/* Forgets all that is in flight. */
void requester_stop(struct qp *qp);
