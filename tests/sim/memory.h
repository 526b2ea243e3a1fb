/*
 * A host's memory, with a shadow that holds what the model expects there. Nothing is used twice,
 * and each piece of a buffer is a region of its own between guard bytes.
 */
#pragma once

#include "memory/keys.h"
#include "world.h"

#define MAX_PIECES 4
#define MEMORY_SIZE (16 << 20)
#define MAX_REGIONS 8192

/* Its address serves as the protection domain. */
struct memory {
	_Alignas(4096) uint8_t bytes[MEMORY_SIZE];
	uint8_t shadow[MEMORY_SIZE];
	struct key_table keys;
	struct region regions[MAX_REGIONS];
	struct slowness {
		nanos until;
		uint32_t spells; /* still to come */
	} slowness[MAX_REGIONS];
	uint32_t used, region_count, slow_rarity;
	uint32_t persisted; /* flushes that were carried out, less those that have completed */
};

struct buffer {
	struct memory *memory;
	uint32_t length, count;
	struct ibv_sge sge[MAX_PIECES];
	uint32_t at[MAX_PIECES];
};

void memory_begin(struct memory *memory);
/* Gives the thread for persistent flushes a turn, at times. */
void memory_run(void);
/* Fails unless every byte, guards included, equals its shadow. */
void memory_check(const struct memory *memory);

/* Has a key, and is in the table. */
struct region *region_new(struct memory *memory, enum region_kind kind);
struct region *buffer_region(const struct buffer *buffer, uint32_t piece);

/* Holds random bytes. One of 8 bytes is aligned. */
struct buffer buffer_new(struct memory *memory, uint32_t length, uint32_t pieces, uint32_t access);
void buffer_read(const struct buffer *buffer, uint32_t offset, void *to, uint32_t length);

/* Gives some of its pieces a backing whose accesses may be pending. */
void buffer_slow_down(const struct buffer *buffer);

/* Each of these accepts a change, by copying it to the shadow. */

/* Fails unless the range holds `data`; or, if `partly`, each byte is that or unchanged. */
void buffer_expect(const struct buffer *buffer, uint32_t offset, const void *data, uint32_t length,
		   bool partly, const char *what);
void buffer_accept_anything(const struct buffer *buffer);

/* Overwrites it and takes its keys away, as a program may once its request has completed. */
void buffer_release(const struct buffer *buffer);
