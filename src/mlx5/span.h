/*
 * The memory of a ring or of a doorbell record. The program writes it at any time, so nothing in it
 * is trusted, and each field is read once, from a copy.
 */
#pragma once
#include "memory/keys.h"

struct span {
	char *address;
	/* Keeps the pages of memory that the program has supplied. NULL if the memory is urnic's.
	 */
	const struct region *region;
};

static inline struct span span_at(struct span span, size_t offset)
{
	return (struct span){ .address = span.address + offset, .region = span.region };
}

/* These two need a lane's lock. They return false if the memory is gone. */
bool span_read(struct span span, size_t offset, void *to, size_t length);
/* The last 8 bytes land last. */
bool span_write(struct span span, size_t offset, const void *from, size_t length);

/* The two words of a doorbell record, in host order. */
struct record {
	uint32_t words[2];
};

/* What the program wrote before it is visible afterwards. It needs a lane's lock. */
bool record_read(struct span span, struct record *record);
bool record_write(struct span span, unsigned int word, uint32_t value);
/* Needs no lock, but is only a hint: the program may have put other memory at that address. */
bool record_peek(struct span span, struct record *record);
