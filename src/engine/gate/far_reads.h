/* What a QP sends from far memory is fetched into blocks first, and ahead of need. */
#pragma once

#include "engine/gate/state.h"

/* As gate_gather(), for the next WQE, which is a copy from `source`. */
bool far_read_for_copy(struct qp *qp, const struct ibv_sge *source, uint32_t offset,
		       uint32_t length, void *to);

/* Gives back all of a reader's blocks. */
void far_drop_blocks(struct qp *qp, struct far_reader *reader);
