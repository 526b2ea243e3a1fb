/* The rate limit of a QP, the static rate of its path, and the rate that congestion leaves it. */
#pragma once

#include "engine/state.h"

void pacer_init(struct qp *qp);

/* Returns false, and wakes the QP's senders later, unless both its rate and `element` allow a
 * packet. */
bool pacer_allows(struct qp *qp, uint32_t element);
/* A packet of this size has left. */
void pacer_charge(struct qp *qp, uint32_t element, uint32_t bytes);

/* For after the congestion control has changed its rate. */
void pacer_choose_rate(struct qp *qp);

/* Sets the QP's own limit. 0 is none. */
void pacer_set(struct qp *qp, uint32_t kbps, uint32_t burst_bytes);
/* The same for the path's static rate. 0 is the port's own. */
void pacer_set_static(struct qp *qp, uint32_t kbps);

/* Sets the scheduling elements of its requests and of its responses. 0 is none. */
void pacer_join(struct qp *qp, uint32_t requests, uint32_t responses);

/* What an address's static_rate allows; 0 if that is the port's rate or more, or no rate at all. */
uint32_t static_rate_kbps(uint8_t rate);
