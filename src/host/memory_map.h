/* What the program has mapped. */
#pragma once

#include "base/base.h"

/* Whether every byte of the range is mapped, with these rights. Changes no byte. */
bool memory_is_mapped(uintptr_t start, size_t length, bool writable);
