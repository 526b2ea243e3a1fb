/*
 * The memory layer: every byte that the card moves to or from the program passes through it.
 *
 * A region is a range of I/O addresses under a key. Its backing is what holds the bytes: the
 * program's addresses, pages that the program has given up, another process, or a GPU. All backings
 * keep one contract:
 *
 * - Begin (memory/keys.h). The key, the rights and the range are checked, and the access counts
 *   against the region until it ends. A copy is counted by the lane's lock that it runs under. What
 *   outlasts that lock has a record: another process's copy (memory/remote.h), a flush
 *   (memory/flusher.h), or a GPU's copy (memory/gpu/bus.h).
 * - Pending. A backing that cannot act now answers ACCESS_PENDING, and never waits. The engine then
 *   lets nothing overtake that access, keeps the peer waiting, and makes the same access again
 *   (engine/pending.h).
 * - Under way. A GPU's backing only begins a copy, as a part of the job that it is given. The
 *   engine lets nothing tell of that copy until it has landed (engine/gate/far_state.h).
 * - Revoke (memory/revoke.h). It returns once every counted access has ended or can no longer
 *   start. It holds no lane's lock while it waits, and it never gives up.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/lock.h"
#include "memory/guard.h"

enum region_kind {
	REGION_PLAIN,
	REGION_WINDOW_1 = IBV_MW_TYPE_1,
	REGION_WINDOW_2 = IBV_MW_TYPE_2,
	REGION_FAST,	 /* gets its pages from a work request */
	REGION_INDIRECT, /* is made of parts of other keys: see memory/layout.h */
};

/* One copy between a region and a buffer of ours. */
struct transfer {
	char *buffer;
	uint64_t length;
	bool writing; /* to the region */
	enum copy_mode mode;
	struct running_crc *crc; /* extended over what is read; may be NULL */
	bool by_observer;	 /* who is then not told of it */
	struct bus_job *job;	 /* for the parts that lie in far memory; may be NULL */
};

/* Computes an atomic operation's new value. */
typedef uint64_t word_update(uint64_t old, const void *argument);

/* What a backing makes of an access. */
enum outcome {
	ACCESS_DONE,
	ACCESS_PENDING,	   /* ask again later; a part of a copy may have been made */
	ACCESS_FAULT,	   /* the memory is gone */
	ACCESS_MISALIGNED, /* the word is aligned in the region, but not in memory */
};

struct bus_job;
struct region;

/*
 * What holds a region's bytes. Key, rights and range have been checked before any call. `at` is a
 * position in the backing: region.base, plus the offset in the region.
 */
struct backing {
	enum outcome (*transfer)(const struct region *region, uint64_t at,
				 const struct transfer *transfer);
	/* Atomically replaces the 8 bytes by update(*old, argument). */
	enum outcome (*update)(const struct region *region, uint64_t at, word_update *update,
			       const void *argument, uint64_t *old);
	/* Only a backing of far memory has it, and then in the place of `update`. */
	enum outcome (*begin_update)(const struct region *region, uint64_t at, uint64_t size,
				     struct bus_job *job);
	bool has_addresses; /* a position is where the program has, or had, that byte */
};

/* The program's own addresses: a position is an address. */
extern const struct backing address_backing;
/* The same for an on-demand region, in which a peer can find a hole at any time. */
extern const struct backing on_demand_backing;
/* A fast region's list of pages: a position counts from the start of the first. */
extern const struct backing page_list_backing;
/* It reads as zeros, and forgets what is written. */
extern const struct backing null_backing;

/*
 * While a plain region is in the table, only its `backing` and its `pd` change, atomically and
 * under the table's lock. The other kinds change under `lock`.
 */
struct region {
	uint32_t key;	 /* the lkey; see region_key() */
	uint32_t access; /* IBV_ACCESS_ flags */
	const void *pd;	 /* only compared */
	uint64_t iova;	 /* the address by which requests name its first byte */
	uint64_t length;
	uintptr_t base; /* where that byte is in the backing */
	/* NULL stands for address_backing, which the hot path handles inline. */
	const struct backing *backing;
	uint8_t kind;	    /* enum region_kind */
	bool valid;	    /* one that is not plain can be used */
	uint8_t page_shift; /* the logarithm of the size of `pages` */
	bool keys_differ;   /* its rkey is not its lkey, as on some cards */
	bool is_private;    /* under --hostile: no other process shares its pages */
	bool displaced;	    /* its pages may not be at their addresses; atomic */
	struct lock lock;
	uint32_t windows;      /* bound to this region; atomic */
	struct region *parent; /* what a window is bound to */
	uint32_t qpn;	       /* the QP that a type 2 window serves */
	uint32_t max_pages;    /* the length of `pages` */
	union {
		struct layout *layout; /* of an indirect key */
		uint64_t *pages;       /* a fast region's addresses */
	};
	const char *origin; /* the call that made it, for --check; may be NULL */

	struct key_table *table; /* that it is in */
	struct pin *pin;	 /* knows where its pages are: see memory/pin/pin.h. May be NULL. */
	struct share *share;	 /* shows it to its context's importers; may be NULL */
	uint32_t pd_handle;	 /* its PD's, in `share` */
	uint32_t handle;	 /* its own there */
	struct far_memory *far;	 /* NULL unless it lies in a GPU: see memory/gpu/bus.h */
};

/* IBV_ACCESS_FLUSH_GLOBAL and IBV_ACCESS_FLUSH_PERSISTENT, which are newer than our headers. */
#define RIGHT_FLUSH_GLOBAL (1U << 8)
#define RIGHT_FLUSH_PERSISTENT (1U << 9)
#define FLUSH_RIGHTS (RIGHT_FLUSH_GLOBAL | RIGHT_FLUSH_PERSISTENT)
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
/* All that go with the rkey. */
#define RKEY_RIGHTS (REMOTE_RIGHTS | FLUSH_RIGHTS)
/* Where an lkey and an rkey differ, they do so in this bit alone. */
#define RKEY_BIT (1U << 31)

/* The lkey, or for a remote right the rkey. */
static inline uint32_t region_key(const struct region *region, uint32_t right)
{
	return right & RKEY_RIGHTS && region->keys_differ ? region->key ^ RKEY_BIT : region->key;
}

/* The same number for both of a region's keys, and never 0. */
static inline uint32_t either_key(uint32_t key)
{
	return key | RKEY_BIT;
}

/* Whether a card may write to its pages. */
static inline bool region_is_writable(const struct region *region)
{
	return region->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

static inline const struct backing *region_backing(const struct region *region)
{
	const struct backing *backing = load_acquire(&region->backing);

	return backing ? backing : &address_backing;
}

/* The position of `iova` in the backing. */
static inline uint64_t region_position(const struct region *region, uint64_t iova)
{
	return region->base + (iova - region->iova);
}

static inline bool region_covers(const struct region *region, uint64_t iova, uint64_t length)
{
	return iova >= region->iova && length <= region->length &&
	       iova - region->iova <= region->length - length;
}

/* For a backing whose copy has not extended the CRC by itself. */
static inline void transfer_sum(const struct transfer *transfer)
{
	struct running_crc *crc = transfer->crc;

	if (!crc)
		return;
	crc->value = crc_extend(crc->value, (uint8_t *)transfer->buffer, transfer->length, NULL);
	crc->length += (uint32_t)transfer->length;
}

/* How many of its last bytes need a copy of their own, where the kernel copies in any order. */
static inline uint64_t transfer_tail(const struct transfer *transfer)
{
	return transfer->writing && transfer->mode & COPY_ORDERED ? MIN(transfer->length, COPY_TAIL)
								  : 0;
}
