/*
 * What a context shows to the processes that import it. Its cmd_fd is a sparse memfd, which holds a
 * record for each PD, region and block of device memory, and then the device memory itself. So all
 * of that lasts as long as any process has the descriptor, and no longer.
 */
#pragma once

#include <sys/types.h>

#include "base/limits.h"

#define SHARE_SLOT_BITS 16
#define SHARE_SLOTS (1U << SHARE_SLOT_BITS)
#define SHARE_HINTS 1024

enum share_kind {
	SHARE_PD = 1,
	SHARE_MR,
	SHARE_DM,
};

/* A process. A pid alone may have passed to another, so the word at `address` must be `cookie`. */
struct share_owner {
	uint64_t cookie, address;
	pid_t pid;
};

struct share_facts {
	uint8_t kind; /* enum share_kind */
	bool keys_differ;
	uint32_t pd; /* a region's, by its handle */
	uint32_t key, access;
	uint64_t iova, length;
	uint64_t base;	   /* where the owner has the region's first byte */
	uint64_t pd_field; /* where it has region.pd, which another process clears to revoke the key
			    */
	struct share_owner owner;
};

/* No lock: a process may die at any point. `facts` change only while `handle` names no object. */
struct share_record {
	uint32_t handle; /* its slot, and above that a count of the slot's uses; or 0, or 1 while it
			    changes */
	uint32_t uses;
	uint32_t readers; /* between share_pin() and share_unpin() */
	struct share_facts facts;
};

struct share_table {
	uint64_t magic;
	uint32_t device;
	uint32_t imported; /* some context has imported one of its objects */
	uint32_t live,
		next;  /* how many slots are taken, and where the search for a free one goes on */
	uint32_t used; /* no slot from here on was ever taken */
	uint16_t hints[SHARE_HINTS]; /* by a key's hash, the slot where it was found last */
	struct share_record records[SHARE_SLOTS];
};

/* Returns the cmd_fd. Where the host allows no such file, that is /dev/null, and `table` NULL. */
int share_create(struct share_table **table, uint32_t device);
/* For another context's cmd_fd. Returns NULL with errno. */
struct share_table *share_open(int fd);
void share_close(struct share_table *table);

/* All of the rest take a NULL table too, which has no records. */

struct share_owner share_self(void);

/* Returns the handle. If the table is full, that is one that nobody can import. */
uint32_t share_add(struct share_table *table, const struct share_facts *facts);
/* Both wait for the record's readers. Removing returns whether it was there. */
void share_change(struct share_table *table, uint32_t handle, const struct share_facts *facts);
bool share_remove(struct share_table *table, uint32_t handle);

/* The record stays as it is until it is unpinned. NULL if the handle names no object. */
struct share_record *share_pin(struct share_table *table, uint32_t handle);
void share_unpin(struct share_record *record);

/* Copies the facts. Returns false if the handle names no object of this kind. */
bool share_read(struct share_table *table, uint32_t handle, enum share_kind kind,
		struct share_facts *facts);

/* Whether this process has made that object. A forked child has its parent's, but has not. */
bool share_is_own(struct share_table *table, uint32_t handle);

/* Maps the bytes of a block of device memory. Returns NULL if it has none in the file. */
void *share_map_block(struct share_table *table, int fd, uint32_t handle);
