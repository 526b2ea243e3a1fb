/* What the program has mapped. */
#pragma once

#include "base/base.h"

/* Whether every byte of the range is mapped, with these rights. Changes no byte. */
bool memory_is_mapped(uintptr_t start, size_t length, bool writable);

/* Whether it is mapped, and no other process can share any of it. */
bool memory_is_private(uintptr_t start, size_t length);

/* Whether all that is mapped in the range is a shared mapping of a file in some file system. */
bool memory_has_files(uintptr_t start, size_t length);

/* Whether any of the range is a shared mapping of a file that is not kept in memory. */
bool memory_is_on_disk(uintptr_t start, size_t length);

/* One of the process's mappings. */
struct mapping {
	uintptr_t start, end;
	uint64_t inode, offset; /* of its file, and in that */
	bool readable, writable, shared;
	bool described; /* without /proc, only a range is known, and it may be a part of the mapping
			 */
};

/*
 * Finds the first that has a page in the range of whole pages from `start` to `end`. Returns false
 * if none has. Nothing allocates.
 */
bool memory_find_mapping(uintptr_t start, uintptr_t end, struct mapping *mapping);
