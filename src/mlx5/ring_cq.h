/* A CQ's ring: writing its entries, finding its overrun, and raising its events. */
#pragma once
#include "mlx5/rings.h"

/*
 * Makes a CQ whose only entries are those of a ring like `plan`, in the program's memory. Returns
 * NULL with errno.
 */
struct cq_object *ring_cq_create(struct builder builder, const struct ring_cq *plan);
/*
 * Gives a CQ of the verbs a ring in our memory. Each completion then goes to both, so the program
 * may poll either. Returns 0 or an errno.
 */
int ring_cq_start(struct cq_object *cq, uint32_t entry_bytes);
/* Of such a one: the page that programs write after the record, and that nobody reads. */
void *ring_cq_register(const struct ring_cq *ring);
