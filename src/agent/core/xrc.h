/*
 * Who uses which XRC domain and receive QP. All of that is in the shared state, so it needs no
 * ledger.
 */
#pragma once

#include "abi/protocol.h"
#include "abi/shared_state.h"

/* The request's lane id is the caller's. Returns 0 or an errno. */
int xrc_serve(struct shared_state *state, struct message_xrc *request);

/* The lane has ended. What nobody else uses goes with it. */
void xrc_forget_lane(struct shared_xrc *xrc, uint32_t lane_id);
