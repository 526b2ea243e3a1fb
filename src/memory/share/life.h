/*
 * Proof of a process's death, whatever its namespaces. It locks one byte of the shared file,
 * through an open file that only a mapping refers to. So the kernel drops the lock when the
 * process's memory is gone, and no earlier.
 */
#pragma once

#include "base/base.h"

/* Returns what life_end() takes, or NULL if the lock cannot be had, as without /proc. */
void *life_begin(int fd, uint32_t number);
void life_end(void *life);

/* True only if it is known that nobody has that lock. */
bool life_has_ended(int fd, uint32_t number);
