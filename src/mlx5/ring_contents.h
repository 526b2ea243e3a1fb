/* What a CQ's ring holds, for `urnic stat` and `urnic why`. */
#pragma once
#include "mlx5/rings.h"

/* As a sink's describe(). */
void ring_describe(struct ring_cq *ring, struct cq_contents *contents);

/* For a CQ of the verbs that has a ring too. `contents` has what the verbs' entries show. */
void ring_describe_both(struct ring_cq *ring, struct cq_contents *contents);
