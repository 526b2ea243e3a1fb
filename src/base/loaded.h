/* The files that the loader has mapped. */
#pragma once
#include <link.h>

#include "base/base.h"

/*
 * Our only way to dl_iterate_phdr(). That holds a lock which glibc leaves taken in a forked child,
 * whose next dlopen() or walk would hang. So fork() waits for these walks.
 */
int loaded_walk(int (*visit)(struct dl_phdr_info *object, size_t size, void *argument),
		void *argument);

/* Whether the address lies in one of the object's segments. */
bool loaded_holds(const struct dl_phdr_info *object, uintptr_t address);

/* The path of the program or library that has this address, which becomes its offset; or "?". */
const char *loaded_file_at(uintptr_t *address);
