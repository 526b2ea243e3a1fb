/* Memory keys: the table of regions, and every checked access to the program's memory. */
#pragma once

#include "base/limits.h"
#include "memory/guard.h"
#include "queue/work_queue.h"

/* A key is 24 random bits, whose low part is its place in the table, and then an 8-bit tag. */
#define KEY_TAG_BITS 8
#define KEY_TAG_MASK 0xffU
#define KEY_TABLE_SIZE (2 * MAX_MR)

enum region_kind {
	REGION_PLAIN,
	REGION_WINDOW_1 = IBV_MW_TYPE_1,
	REGION_WINDOW_2 = IBV_MW_TYPE_2,
	REGION_FAST,
};

/* A plain region never changes while it is in the table. The other kinds change under `lock`. */
struct region {
	uint32_t key;
	uint32_t access;
	const void *pd;
	uint64_t iova, length;
	uintptr_t base; /* the address of `iova`; for a fast region, its offset in the first page */
	uint8_t kind;	/* enum region_kind */
	bool valid;
	uint8_t page_shift;
	struct lock lock;
	uint32_t windows;      /* bound to this region; atomic */
	struct region *parent; /* what a window is bound to */
	uint32_t qpn;	       /* the QP that a type 2 window serves */
	uint32_t max_pages;
	uint64_t *pages;
	const char *origin; /* for --check; may be NULL */
};

/*
 * One per process. Engines read it under their lane's lock and keep no pointer beyond it, so a
 * region may be freed once it is out of the table and each lane's lock has been free.
 */
struct key_table {
	struct region *regions[KEY_TABLE_SIZE];
};

static inline struct region **key_place(struct key_table *table, uint32_t key)
{
	return &table->regions[(key >> KEY_TAG_BITS) % KEY_TABLE_SIZE];
}

/* Who asks for memory. */
struct accessor {
	struct key_table *table;
	const void *pd;
	uint32_t qpn;
};

struct access {
	const struct accessor *by;
	const char *what; /* for explanations: "WRITE", "receive" */
	uint32_t right;	  /* one IBV_ACCESS_ flag, or 0 to read locally */
	uint32_t key;
	uint64_t iova, length;
};

/* Each returns false if the key refuses the access, or the memory is gone. */
bool key_check(const struct access *access);
bool key_transfer(struct access access, char *buffer, bool writing, enum copy_mode mode);
bool key_update(const struct access *access, uint64_t (*update)(uint64_t old, const void *argument),
		const void *argument, uint64_t *old);

static inline bool region_covers(const struct region *region, uint64_t iova, uint64_t length)
{
	return iova >= region->iova && length <= region->length &&
	       iova - region->iova <= region->length - length;
}

/* The usual case: the memory of a plain region that permits the access. Otherwise NULL. */
static inline void *key_plain_memory(const struct access *access)
{
	const struct region *region = load_acquire(key_place(access->by->table, access->key));

	if (unlikely(!region || region->kind != REGION_PLAIN || region->key != access->key ||
		     region->pd != access->by->pd || access->right & ~region->access ||
		     !region_covers(region, access->iova, access->length)))
		return NULL;
	return (void *)(region->base + (access->iova - region->iova));
}

static inline bool key_read(const struct access *access, void *to, enum copy_mode mode)
{
	const void *memory = key_plain_memory(access);

	return likely(memory && guard_copy(to, memory, access->length, mode)) ||
	       key_transfer(*access, to, false, mode);
}

static inline bool key_write(const struct access *access, const void *from, enum copy_mode mode)
{
	void *memory = key_plain_memory(access);

	return likely(memory && guard_copy(memory, from, access->length, mode)) ||
	       key_transfer(*access, (char *)from, true, mode);
}
