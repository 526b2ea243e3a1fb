/*
 * Receive rings, a QP's own and shared ones. The engine asks for their entries when it finds its
 * own queue empty, so a message never overtakes the doorbell of its receive.
 */
#pragma once
#include "mlx5/rings.h"

/* Takes in what has been rung, and counts what verbs have posted. It needs the lane's lock. */
void receives_take(struct work_queue *rq);

/* Gives the SRQ a ring like `plan`. Without `plan`, the ring is in our memory. 0 or an errno. */
int ring_srq_start(struct srq_object *srq, const struct ring_srq *plan);
