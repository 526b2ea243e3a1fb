/* What the rest of this folder needs of `urnic fault hold`. */
#pragma once

#include "engine/gate/state.h"

/* The QP has kept one. The second takes it off, and it stays valid until the next gate_keep(). */
const struct packet *hold_oldest(const struct qp *qp);
struct packet *hold_take_oldest(struct qp *qp);

/* Throws away the packets that were kept. */
void hold_forget(struct qp *qp);
