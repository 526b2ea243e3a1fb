/*
 * To the rest of the engine, an XRC QP is an RC QP. It sends through a link of its own, which gives
 * each packet its XRC opcode and its SRQ, and hands it to the real link.
 */
#pragma once

#include "engine/state.h"

/* For a QP that has just been given its route and the real link. */
void xrc_link_insert(struct qp *qp);

/* Whether the next WQE may follow those in flight, which may be for another SRQ. */
bool xrc_may_start(const struct qp *qp, const struct send_wqe *wqe);
