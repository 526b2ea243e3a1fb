/* A lane's part in `urnic fault rules`, which switches packet rules on and off in a running job. */
#pragma once
#include "device/lane_state.h"

/* Gives the filter the rules that the agent has for this lane now. lane_set_port() must follow. */
void lane_read_rules(struct lane *lane);

/*
 * After that: makes the rings a wire for each connection that has rules at either end, as if it had
 * begun under --fault. It stays so until its QP is reset.
 */
void lane_expose_connections(struct lane *lane);
