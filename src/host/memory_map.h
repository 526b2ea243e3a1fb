/* What the program has mapped. */
#pragma once

#include "base/base.h"

/* Whether every byte of the range is mapped, with these rights. Touches no page. */
bool memory_is_mapped(uintptr_t start, size_t length, bool writable);
