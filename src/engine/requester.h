/* The requester: turns send WQEs into packets. */
#pragma once

#include "engine/state.h"

bool requester_run(struct sender *sender);
