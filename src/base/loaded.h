/* The files that the loader has mapped. */
#pragma once
#include "base/base.h"

/* The path of the program or library that has this address, which becomes its offset; or "?". */
const char *loaded_file_at(uintptr_t *address);
