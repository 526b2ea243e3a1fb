/* The definition that a hook hides: libc's, or that of another preloaded library. */
#pragma once

#include <dlfcn.h>

#include "base/base.h"

/* Found at first use, since a hook may run before any constructor. */
#define NEXT(name)                                                                          \
	({                                                                                  \
		static __typeof__(name) *next_;                                             \
		if (unlikely(!load_relaxed(&next_)))                                        \
			store_relaxed(&next_, (__typeof__(name) *)dlsym(RTLD_NEXT, #name)); \
		load_relaxed(&next_);                                                       \
	})
