/* The other end of the bus: one thread carries out its copies. It holds no lock while it waits. */
#pragma once

#include "memory/gpu/bus.h"

/*
 * Carries out the next batch, and returns 0. If there is none, it returns when one will be due, or
 * NEVER. bus.wake() is called for whatever changes that.
 */
nanos copier_run(struct bus *bus, nanos now);

/* Lets the engines see that the batch has landed. */
void copier_publish(struct bus *bus);
