/* Regions in GPU memory: the process's bus, the thread that serves it, and the lanes that use it.
 */
#pragma once

#include "memory/region.h"

/*
 * If the region's range is GPU memory, this sets its `far` and its `backing`. `mapped` says whether
 * the processor can touch the range. Returns 0 or an errno.
 */
int gpu_adopt(struct region *region, bool mapped);

/* For --check and for messages, once the region has its key. Takes any region. */
void gpu_name(const struct region *region);

/* No region has it any more. Waits for its copies, and frees it. Takes NULL too. */
void gpu_release(struct far_memory *memory);
