/* The engine's side of far memory: what it does once a copy has landed, or has failed. */
#pragma once

#include "engine/state.h"

struct bus;
struct far_engine;

/* Gates all of its QPs from now on. The owner has set engine.gates, with a packet_store. `far` is
 * zeroed. */
void engine_use_bus(struct engine *engine, struct far_engine *far, struct bus *bus);
