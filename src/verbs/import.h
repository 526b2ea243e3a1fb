/* Regions that the contexts of one device file share. */
#pragma once

#include "memory/keys.h"

/* The find_shared() of the key table. */
enum outcome import_find_region(const struct access *access, struct stand_in *stand_in,
				struct region **found);
