/* The rate limit of a QP, and the static rate of its path. */
#pragma once

#include "engine/state.h"

void pacer_init(struct qp *qp);

/* Returns false, and wakes the QP's senders later, if the rate allows no packet now. */
bool pacer_allows(struct qp *qp);
/* A packet of this size has left. */
void pacer_charge(struct qp *qp, uint32_t bytes);

/* Sets the QP's own limit. 0 is none. */
void pacer_set(struct qp *qp, uint32_t kbps, uint32_t burst_bytes);
/* The same for the path's static rate. 0 is the port's own. */
void pacer_set_static(struct qp *qp, uint32_t kbps);

/* What an address's static_rate allows; 0 if that is the port's rate or more, or no rate at all. */
uint32_t static_rate_kbps(uint8_t rate);
