/* Which lane a new QP joins, and how it leaves. */
#pragma once

#include "device/lane.h"

/*
 * Gives a QP its lane and number. It joins a lane of `preferred` if it can, so that a CQ's QPs
 * run together. `qp` is NULL for what needs a lane and is no QP: an XRC domain, or an SRQ with a CQ
 * of its own. Returns NULL with errno on failure.
 */
struct lane *card_join(struct qp *qp, uint32_t device, lane_set preferred);
/* The first undoes that for a QP, and the second for the others. */
void card_remove_qp(struct lane *lane, struct qp *qp);
void card_leave(struct lane *lane);
