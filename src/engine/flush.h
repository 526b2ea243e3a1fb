/* The FLUSH request: its answer says that the earlier WRITEs are visible, or are persistent. */
#pragma once

#include "engine/state.h"

void flush_describe(const struct send_wqe *wqe, struct packet *packet);

/* Returns 0, or the syndrome of its NAK. The caller answers it. */
uint8_t flush_execute(struct qp *qp, const struct packet *packet);
