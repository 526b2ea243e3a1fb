/* Sets of the lanes of one process. */
#pragma once

#include <stdint.h>

/* A bit for each lane. */
typedef uint32_t lane_set;

#define ALL_LANES UINT32_MAX
