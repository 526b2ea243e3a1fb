/* The hooks on libcuda's functions that free memory or end a context. */
#pragma once

#include "memory/gpu/driver.h"

/* Whether a lookup of this name could find such a function. It calls nothing. */
bool cuda_may_hook(const char *name);

/* The hook that stands for what a lookup of this name has found, or NULL if there is none. */
void *cuda_hook_for(const char *name, void *function);
