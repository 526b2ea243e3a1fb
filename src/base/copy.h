/* Memory copies, tuned to who reads the bytes next. */
#pragma once

#include "base/base.h"

enum copy_mode {
	COPY_PLAIN,
	/* The last bytes land last: programs poll the end of a buffer to see a message arrive. */
	COPY_ORDERED,
	/* By libc, which is at its best when the source is in this core's cache. */
	COPY_WARM,
	/* Past the cache, for a reader on a core that shares none with this one. */
	COPY_STREAMING,
};

void copy_bytes(void *to, const void *from, size_t length, enum copy_mode mode);
