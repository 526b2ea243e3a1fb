/* What waits for the bus, and its waking. */
#pragma once

#include "engine/gate/state.h"

/* Whether a WQE that has not begun may begin. If not, the requester is woken when it may. */
bool far_lets_start(struct qp *qp, const struct send_wqe *wqe);

/* The QP stops. Its steps stay, since their copies cannot be called back. */
void far_stop(struct qp *qp);

/* See gates_abandon(). */
void far_abandon(struct engine *engine);
