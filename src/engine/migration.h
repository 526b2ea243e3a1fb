/*
 * Automatic path migration. A QP that is given an alternate path and REARM clears the MigReq bit
 * in its packets, and is armed once the peer's have it clear too. An armed QP takes the alternate
 * path when its retries run out, when its program says so, or when the peer sets that bit again.
 */
#pragma once

#include "engine/state.h"

/* Takes the part of a modification that concerns the alternate path, after qp_modify(). */
void migration_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		      const struct route *alternate);

/* Moves an armed QP to its alternate path. Returns false for any other. */
bool migration_try(struct qp *qp);

/* For a packet to a QP that is not in the state MIGRATED. Returns false if it is to be dropped. */
bool migration_follow(struct qp *qp, const struct packet *packet);
