/* What the fuzzers share. */
#pragma once
#include <stdlib.h>
#include <string.h>

#include "base/base.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition) ((condition) ? (void)0 : abort())

/* An input is a row of records, each a kind, a 16-bit length and that many bytes. */
struct record {
	uint8_t kind;
	size_t size;
	uint8_t *bytes; /* a copy of exactly that size, so that the sanitizer sees any overrun */
};

/* `record` is zeroed at first. */
static inline bool next_record(const uint8_t **data, size_t *size, struct record *record)
{
	free(record->bytes);
	if (*size < 3)
		return false;
	record->kind = (*data)[0];
	record->size = MIN((size_t)((*data)[1] | ((*data)[2] & 15) << 8), *size - 3);
	record->bytes = memcpy(malloc(record->size ?: 1), *data + 3, record->size);
	*data += 3 + record->size;
	*size -= 3 + record->size;
	return true;
}

/* The record's bytes as a struct, with zeros for what it lacks. */
static inline void read_record(void *to, size_t size, const struct record *record)
{
	memcpy(memset(to, 0, size), record->bytes, MIN(size, record->size));
}
