/* How the engine's accesses reach a pin's pages. */
#pragma once

#include "memory/region.h"

/* Each pin has a copy of this, by which it is found. */
extern const struct backing pin_backing;
