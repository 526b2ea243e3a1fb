/* The completions of a QP with a tag matching SRQ. */
#pragma once

#include "engine/state.h"

/* Makes the completion of resp.recv say what became of the message's tag, and counts it. */
void tags_describe(const struct qp *qp, struct cqe *cqe);

/* The QP has taken back the completions of that many unexpected messages. */
void tags_discount(const struct qp *qp, uint32_t count);

/* A request with WQE_RENDEZVOUS has ended. Returns whether `cqe` is a completion to give. */
bool tags_end_request(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
		      struct cqe *cqe);
