/* What the program has mapped. */
#pragma once

#include "base/base.h"

/* Whether every byte of the range is mapped, with these rights. Changes no byte. */
bool memory_is_mapped(uintptr_t start, size_t length, bool writable);

/* Whether it is mapped, and no other process can share any of it. */
bool memory_is_private(uintptr_t start, size_t length);

/* One of the process's mappings. */
struct mapping {
	uintptr_t start, end;
	bool shared;
};

/* Finds the one that holds `address`. Returns false if none does, or before Linux 6.11. */
bool memory_find_mapping(uintptr_t address, struct mapping *mapping);
