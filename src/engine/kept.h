/* The packets that come for a QP while it is held. */
#pragma once

#include "engine/state.h"

/* Copies the packet, or notes that it is lost. */
void kept_add(struct qp *qp, const struct packet *packet);

/* Takes the oldest off the QP, or returns NULL. It stays valid until the next kept_add(). */
struct packet *kept_take(struct qp *qp);

void kept_forget(struct qp *qp);
