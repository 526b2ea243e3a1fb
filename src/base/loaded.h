/* The files that the loader has mapped. */
#pragma once
#include <link.h>

#include "base/base.h"

/* Whether the address lies in one of the object's segments. */
bool loaded_holds(const struct dl_phdr_info *object, uintptr_t address);

/* The path of the program or library that has this address, which becomes its offset; or "?". */
const char *loaded_file_at(uintptr_t *address);
