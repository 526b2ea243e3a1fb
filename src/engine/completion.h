/* Ending work requests: completions, and the flushes that follow an error. */
#pragma once

#include "engine/receives.h"

/* Completes the oldest send. */
void complete_send(struct qp *qp, enum ibv_wc_status status);

/* The same for up to `count` of the fast path's, as far as that can be done at once. */
void complete_small_sends(struct qp *qp, uint32_t count);

/* What every message to a connected QP puts in its completion. */
static inline struct cqe recv_completion(const struct qp *qp, enum ibv_wc_opcode opcode,
					 uint32_t length, const struct route *route)
{
	return (struct cqe){ .wc.opcode = opcode,
			     .wc.byte_len = length,
			     .wc.src_qp = qp->dest_qp,
			     .wc.wc_flags = qp->recv_flags,
			     .wc.slid = qp->route.dlid,
			     .vlan_tag = route_vlan_tag(route) };
}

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
