/* Memory copies, tuned to who reads the bytes next. */
#pragma once

#include "base/base.h"

/* Programs poll so many bytes at the end of a message, to see it arrive. */
#define COPY_TAIL 8

/* Flags. */
enum copy_mode {
	COPY_PLAIN = 0,
	/* By libc, which is at its best when the source is in this core's cache. */
	COPY_WARM = 1,
	/* Past the cache, for a reader on a core that shares none with this one. */
	COPY_STREAMING = 2,
	/* None of its last COPY_TAIL bytes lands before an earlier byte, or after a later copy's.
	 */
	COPY_ORDERED = 4,
	/* It ends a message. */
	COPY_ENDS = 8,
	COPY_LAST = COPY_ORDERED | COPY_ENDS,
};

void copy_bytes(void *to, const void *from, size_t length, enum copy_mode mode);
