/* The requester: turns send WQEs into packets. */
#pragma once

#include "engine/state.h"

/* Sends what the send queue holds, for one turn. It is the `run` of qp.req.sender. */
bool requester_run(struct sender *sender);
