/* Follows the card's own accesses to the program's memory. */
#pragma once

#include "memory/keys.h"

extern const struct observer watch_observer;
