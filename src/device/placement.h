/* Which lane a new QP joins, and how it leaves. */
#pragma once

#include "device/lane.h"

/*
 * Gives a QP its lane and number. It joins a lane of `preferred` if it can, so that a CQ's QPs
 * run together. Returns NULL with errno on failure.
 */
struct lane *card_add_qp(struct qp *qp, uint32_t device, lane_set preferred);
void card_remove_qp(struct lane *lane, struct qp *qp);

/* The same for what needs a lane and is no QP: an XRC domain, or an SRQ with a CQ of its own. */
struct lane *card_join(uint32_t device, lane_set preferred);
void card_leave(struct lane *lane);
