/* Slow start, then linear growth, and half the window at each loss or mark: as in TCP. */
#pragma once

#include "engine/congestion_control.h"

extern const struct congestion_control halving;
