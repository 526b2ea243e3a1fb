/* A QP's writes and atomics in far memory. Those that return a bool do so as in memory/keys.h. */
#pragma once

#include "engine/gate/state.h"

/* NULL unless a byte of the access lies in far memory, and the engine can reach that. */
static inline const struct far_memory *far_target(const struct qp *qp, const struct access *access)
{
	return far_of(qp) ? key_far_memory(access) : NULL;
}

/* For an access with such a target. `kind` says on whose behalf. */
bool far_write(struct qp *qp, enum far_step_kind kind, const struct access *access,
	       const void *from, enum copy_mode mode);
/* `packet` is the argument of `update`. Its answer gets the old value once that is known. */
bool far_update(struct qp *qp, const struct access *access, word_update *update,
		const struct packet *packet);

/* Whether a request that begins with this packet has to wait for the bus. */
bool far_blocks(struct qp *qp, const struct packet *packet);
