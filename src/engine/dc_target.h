/* A DC target, which lends its responders to initiators. See engine/dc_state.h. */
#pragma once

#include "engine/dc_state.h"

/* Takes a packet from an initiator. `qp` has the number that it is for, and may be anything or
 * NULL. */
void dc_target_receive(struct engine *engine, struct qp *qp, const struct packet *packet);
