/* A DC initiator's connections. See engine/dc_state.h. */
#pragma once

#include "engine/dc_state.h"

/* Whether a request that has not begun can use the connection that there is. */
bool dc_stays(const struct qp *qp, const struct send_wqe *wqe);

/* The request begins. Unless dc_stays(), all before it are complete. Returns its status. */
enum ibv_wc_status dc_begin(struct qp *qp, const struct send_wqe *wqe);

/* For the requester's turn, while it is DC_CONNECTING. Returns false if the link is full. */
bool dc_connect(struct qp *qp);

/* Takes a packet from a target. `qp` has the number that it is for, and may be anything or NULL. */
void dc_initiator_receive(struct engine *engine, struct qp *qp, const struct packet *packet);
