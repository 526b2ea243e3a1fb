/* Memory keys: the table of regions, and every checked access to the program's memory. */
#pragma once

#include "base/limits.h"
#include "memory/region.h"
#include "queue/work_queue.h"

/* A key is 24 random bits, whose low part is its place in the table, and then an 8-bit tag. */
#define KEY_TAG_BITS 8
#define KEY_TAG_MASK 0xffU
#define KEY_TABLE_SIZE (2 * MAX_MR)

struct access;

/*
 * One per process. Engines read it under their lane's lock and keep no pointer beyond it, so a
 * region may be freed once it is out of the table and each lane's lock has been free.
 */
struct key_table {
	const struct observer *observer; /* may be NULL; set before the first region */
	/*
	 * For a key that is not here: the region that another context has in the same PD, or NULL.
	 * It is valid until this thread's next call. May be NULL.
	 */
	struct region *(*find_shared)(const struct access *access);
	/* Writes these addresses through to their file, if they have one. May be NULL. */
	bool (*persist)(uintptr_t address, uint64_t length);
	struct region *regions[KEY_TABLE_SIZE];
};

static inline struct region **key_place(struct key_table *table, uint32_t key)
{
	return &table->regions[(key >> KEY_TAG_BITS) % KEY_TABLE_SIZE];
}

/* Who asks for memory. */
struct accessor {
	struct key_table *table;
	const void *pd; /* a region must have the same */
	uint32_t qpn;	/* for type 2 windows, and for explanations */
};

/* What is asked for. */
struct access {
	const struct accessor *by;
	const char *what; /* for explanations: "WRITE", "receive" */
	uint32_t right;	  /* one IBV_ACCESS_ flag, or 0 to read locally */
	uint32_t key;
	uint64_t iova, length;
};

/* An access that its key has permitted. */
struct sighting {
	const struct access *access;
	uintptr_t address;	   /* where the program had the first byte */
	bool writing;		   /* to the region */
	struct transfer *transfer; /* NULL for an atomic */
};

/*
 * Sees each access to the program's addresses. Its regions must have a `backing`, even if that is
 * only address_backing, or the hot path would pass it by.
 */
struct observer {
	void (*begin)(const struct sighting *sighting);
	void (*end)(const struct sighting *sighting);
	/* Names the request that has the buffer at `address`, between the two. The text may be
	 * empty. */
	const char *(*name_owner)(uintptr_t address, char *text, size_t size);
};

/* Where an access would go. */
struct location {
	uintptr_t address;
	bool relaxed;	 /* its region has IBV_ACCESS_RELAXED_ORDERING */
	bool is_private; /* see struct region */
};

/* Each of these returns false if the key refuses the access, or the memory is gone. */

/* Moves no byte. */
bool key_check(const struct access *access);
/*
 * The same, without a word about a refusal. Also false for a region that has no addresses, and for
 * a window or a fast region, whose key another QP may invalidate at any moment.
 */
bool key_locate(const struct access *access, struct location *where);
/* The long way of key_read() and key_write(), for every kind of region and every refusal. */
bool key_transfer(struct access access, struct transfer transfer);
/* For a flush right. With `whole`, the access's range does not count. */
bool key_flush(struct access access, bool whole);
/* An atomic operation on 8 bytes. */
bool key_update(const struct access *access, word_update *update, const void *argument,
		uint64_t *old);

/* The usual case: the address in a plain region that permits the access. Otherwise NULL. */
static inline void *key_plain_memory(const struct access *access)
{
	const struct region *region = load_acquire(key_place(access->by->table, access->key));

	if (unlikely(!region || region->kind != REGION_PLAIN || region->backing ||
		     region_key(region, access->right) != access->key ||
		     region->pd != access->by->pd || access->right & ~region->access ||
		     !region_covers(region, access->iova, access->length)))
		return NULL;
	return (void *)(uintptr_t)region_position(region, access->iova);
}

/* Extends `crc` over the bytes, unless that is NULL. */
static inline bool key_read(const struct access *access, void *to, enum copy_mode mode,
			    struct running_crc *crc)
{
	const void *memory = key_plain_memory(access);

	return likely(memory && guard_copy_crc(to, memory, access->length, mode, crc)) ||
	       key_transfer(*access, (struct transfer){ to, access->length, false, mode, crc });
}

static inline bool key_write(const struct access *access, const void *from, enum copy_mode mode)
{
	void *memory = key_plain_memory(access);

	return likely(memory && guard_copy(memory, from, access->length, mode)) ||
	       key_transfer(*access, (struct transfer){ (char *)from, access->length, true, mode });
}
