/* Memory keys: the table of regions, and the beginning of every access to the program's memory. */
#pragma once

#include "base/limits.h"
#include "memory/region.h"
#include "queue/work_queue.h"

/* A key is 24 random bits, whose low part is its place in the table, and then an 8-bit tag. */
#define KEY_TAG_BITS 8
#define KEY_TAG_MASK 0xffU
#define KEY_TABLE_SIZE (2 * MAX_MR)

struct access;

/* Another process's region, for the time of one access. */
struct stand_in {
	struct region region;
	uint64_t details[16]; /* its backing's */
};

/*
 * One per process. Engines read it under their lane's lock and keep no pointer beyond it, so a
 * region may be freed once it is out of the table and `quiesce` has returned.
 */
struct key_table {
	/* RANK_KEYS. It covers all changes to the table, to its plain regions and to their pins. */
	struct lock lock;
	struct lock nesting_lock;	 /* RANK_NESTING */
	uint32_t count;			 /* of `regions` */
	uint64_t process;		 /* random, and different in a forked child */
	const struct observer *observer; /* may be NULL; set before the first region */
	/*
	 * Returns once no engine and no peer is in an access to the region with this either_key()
	 * that began before the call. With 0, it waits for the engines alone.
	 */
	void (*quiesce)(struct key_table *table, uint32_t key);
	/*
	 * For a key that is not here under this PD: sets *found to the region that another context
	 * has in it, which may be `stand_in`. ACCESS_FAULT means none. May be NULL.
	 */
	enum outcome (*find_shared)(const struct access *access, struct stand_in *stand_in,
				    struct region **found);
	/* As flusher_ask(). May be NULL. */
	enum outcome (*persist)(const struct region *region, uint64_t at, uint64_t length,
				uint32_t *ticket);
	struct region *regions[KEY_TABLE_SIZE];
};

static inline uint32_t key_index(uint32_t key)
{
	return (key >> KEY_TAG_BITS) % KEY_TABLE_SIZE;
}

static inline struct region **key_place(struct key_table *table, uint32_t key)
{
	return &table->regions[key_index(key)];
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
	bool displaced;		   /* see struct region */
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
	bool on_demand;
};

/*
 * Each of the following returns false if the key refuses the access, if the memory is gone, or if
 * the access is pending. Right after that, key_pending() tells the last from the others.
 */

extern THREAD_LOCAL bool last_access_pending;

static inline bool key_pending(void)
{
	return unlikely(last_access_pending);
}

/* Moves no byte. */
bool key_check(const struct access *access);
/*
 * The same, without a word about a refusal. Also false for a region that is not at its addresses,
 * and for a window or a fast region, whose key another QP may invalidate at any moment.
 */
bool key_locate(const struct access *access, struct location *where);
/* The long way of key_read() and key_write(), for every kind of region and every refusal. */
bool key_transfer(struct access access, struct transfer transfer);
/*
 * For a flush right. With `whole`, the access's range does not count. *ticket is 0 for a new flush,
 * and is kept while that is pending.
 */
bool key_flush(struct access access, bool whole, uint32_t *ticket);
/* An atomic operation on 8 bytes, or on 4, which are then the low half of each value. */
bool key_update(const struct access *access, word_update *update, const void *argument,
		uint64_t *old);

/* The same as a part of `job`, which has the operation, and gets the old value. */
bool key_begin_update(const struct access *access, struct bus_job *job);

/* NULL unless a byte of the access lies in far memory. It checks no right, and says nothing. */
const struct far_memory *key_far_memory(const struct access *access);

/* The plain region that permits the access. Otherwise NULL, and the long way says why. */
static inline const struct region *key_plain_region(const struct access *access)
{
	const struct region *region = load_acquire(key_place(access->by->table, access->key));

	if (unlikely(!region || region->kind != REGION_PLAIN ||
		     region_key(region, access->right) != access->key ||
		     load_relaxed(&region->pd) != access->by->pd ||
		     access->right & ~region->access ||
		     !region_covers(region, access->iova, access->length)))
		return NULL;
	return region;
}

/* The usual case: the address in such a region, if that needs no backing. Otherwise NULL. */
static inline void *key_plain_memory(const struct access *access)
{
	const struct region *region = key_plain_region(access);

	if (unlikely(!region || load_relaxed(&region->backing)))
		return NULL;
	return (void *)(uintptr_t)region_position(region, access->iova);
}

/* Extends `crc` over the bytes, unless that is NULL. */
static inline bool key_read(const struct access *access, void *to, enum copy_mode mode,
			    struct running_crc *crc)
{
	const void *memory = key_plain_memory(access);

	return likely(memory && guard_copy_crc(to, memory, access->length, mode, crc)) ||
	       key_transfer(*access, (struct transfer){ .buffer = to,
							.length = access->length,
							.mode = mode,
							.crc = crc });
}

static inline bool key_write(const struct access *access, const void *from, enum copy_mode mode)
{
	void *memory = key_plain_memory(access);

	return likely(memory && guard_copy(memory, from, access->length, mode)) ||
	       key_transfer(*access, (struct transfer){ (char *)from, access->length, true, mode });
}
