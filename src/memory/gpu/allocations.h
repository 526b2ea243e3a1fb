/*
 * A region's range of GPU memory, as the allocations that it had when it was registered. urnic
 * cannot keep GPU memory from being freed, as a card's driver does. It knows each allocation by its
 * id instead, so a copy fails if that is gone, even if another has taken its address.
 */
#pragma once

#include "memory/gpu/bus.h"
#include "memory/gpu/teardown.h"

/*
 * Whether the range is to be reached as GPU memory. `mapped` says whether the processor could touch
 * it. Without libcuda in the process this costs next to nothing.
 */
bool gpu_has_range(uint64_t start, uint64_t length, bool mapped);

/* Returns NULL with errno. `staging_size` counts from bus.staging. */
struct far_memory *gpu_memory_open(struct bus *bus, size_t staging_size, uint64_t start,
				   uint64_t length);
/* For --check: what to call it. The text must last. */
void gpu_memory_name(struct far_memory *memory, uint32_t key, const char *origin);
/* None of its copies is on the bus any more. */
void gpu_memory_close(struct far_memory *memory);

/* Whether any is open. Only then may `cuda` be called without a look at cuda_is_loaded(). */
bool gpu_has_memory(void);
/* Whether one that is open would lose bytes. */
bool gpu_memory_is_registered(const struct teardown *teardown);
