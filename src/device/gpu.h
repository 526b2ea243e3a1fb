/* Regions in GPU memory: the process's bus, the thread that serves it, and the lanes that use it.
 */
#pragma once

#include "memory/region.h"

/*
 * If the region's range is GPU memory, this sets its `far` and its `backing`. `mapped` says whether
 * the processor can touch the range. Returns 0 or an errno.
 */
int gpu_adopt(struct region *region, bool mapped);

/* It runs before each registration of GPU memory. Only liburnic has it: see shim/cuda.c. */
void gpu_hook_linked_calls(void) __attribute__((weak));

/* For --check and for messages, once the region has its key. Takes any region. */
void gpu_name(const struct region *region);

/* Waits for its copies so far. Takes NULL too. */
void gpu_await(const struct far_memory *memory);
/* For a key that has ended, and led to the memory of other regions. */
void gpu_await_all(void);
/* No region has it any more. Waits for its copies, and frees it. Takes NULL too. */
void gpu_release(struct far_memory *memory);

/* Pinned bytes that are the chore's own. */
#define GPU_SCRATCH_SIZE (256U << 10)

/*
 * Gives the copier's thread something to do between its batches, in which it may call the
 * far_ops. The chore returns when it is due again, as copier_run() does.
 */
void gpu_set_chore(nanos (*new_chore)(uint8_t *scratch, nanos now));
/* Has the chore run soon. */
void gpu_stir(void);
/* False in a forked child. */
bool gpu_has_copier(void);
