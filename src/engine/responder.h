/* The responder of a connected QP: checks each request, and executes it. */
#pragma once

#include "engine/state.h"

/* Returns whether the packet was the one expected, and was executed. */
bool responder_receive(struct qp *qp, const struct packet *packet);

/* Answers the request that it expects with "invalid request", and fails. */
void responder_refuse(struct qp *qp, const struct packet *packet);
