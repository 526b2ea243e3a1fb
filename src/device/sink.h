/* What a lane's links call: the way in to its engine, past the filter. */
#pragma once
#include "link/link.h"

/* To be copied to lane.sink. */
extern const struct link_sink lane_sink;
