/* The life of a QP's rings. */
#pragma once
#include "mlx5/rings.h"

/* Where a ring in our own memory has the register that programs write after the record. */
#define REGISTER_BYTES 256

/*
 * Gives the QP rings of the sizes in `plan`. They are in our memory unless its `record` has an
 * address. Returns 0 or an errno.
 */
int ring_qp_start(struct qp_object *qp, const struct ring_qp *plan);
/* Of one in our memory: two registers, which nobody reads. */
void *ring_qp_register(const struct ring_qp *ring);

/*
 * Around a verb that posts. The first takes in what has been rung, so that the verb's requests
 * follow it. It returns false, and does nothing, if this thread is between the two already.
 */
bool ring_qp_begin_verb(struct ring_qp *ring);
void ring_qp_end_verb(struct ring_qp *ring);
