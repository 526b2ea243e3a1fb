/* Memory copies, tuned to who reads the bytes next. */
#pragma once

#include "base/base.h"

enum copy_mode {
	COPY_PLAIN,
	/* The last bytes land last: programs poll the end of a buffer to see a message arrive. */
	COPY_ORDERED,
	/* Past the cache, for a reader on a core that shares none with this one. */
	COPY_STREAMING,
	/* Extends copy_sum as it goes, which costs no more than either alone. */
	COPY_SUMMING,
};

/* Whoever asks for COPY_SUMMING sets this before, and reads it after. */
extern THREAD_LOCAL struct copy_sum {
	uint32_t crc;
	uint32_t length;
} copy_sum;

void copy_bytes(void *to, const void *from, size_t length, enum copy_mode mode);
