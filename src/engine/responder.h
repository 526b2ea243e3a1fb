/* The responder of a connected QP: checks each request, and executes it. */
#pragma once

#include "engine/state.h"

/* Returns whether the packet was the one expected, and was executed. */
bool responder_receive(struct qp *qp, const struct packet *packet);
