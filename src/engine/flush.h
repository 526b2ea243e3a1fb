/* The FLUSH request: its answer says that the earlier WRITEs are visible, or are persistent. */
#pragma once

#include "engine/state.h"

void flush_describe(const struct send_wqe *wqe, struct packet *packet);

/*
 * Soft-RoCE drops a FLUSH that has the right ICRC, and nothing tells it from another peer. So once
 * a FLUSH has gone unanswered twice, this follows each with a copy whose ICRC it accepts.
 */
void flush_sent(struct qp *qp, struct packet packet);

/* Returns 0, or the syndrome of its NAK. The caller answers it. */
uint8_t flush_execute(struct qp *qp, const struct packet *packet);
