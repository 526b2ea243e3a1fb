/* For `urnic doctor`: which way large messages take between two processes of this host. */
#pragma once

#include "abi/settings.h"

/* Returns NULL if they are copied once, or else why they take the ring, and what to change. */
const char *copy_path_obstacle(enum one_copy mode);
