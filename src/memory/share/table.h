/*
 * What a context shows to the processes that import it. Its cmd_fd is a sparse memfd, which holds a
 * record for each PD, region and block of device memory, and then the device memory itself. So all
 * of that lasts as long as any process has the descriptor, and no longer. It has no lock, since a
 * process may stop or die at any point.
 */
#pragma once

#include "base/list.h"
#include "memory/keys.h"
#include "memory/remote.h"

#define SHARE_SLOT_BITS 16
#define SHARE_SLOTS (1U << SHARE_SLOT_BITS)
#define SHARE_MEMBERS 1024
/* So many of a process's threads can copy from other processes at once. */
#define MEMBER_CALLS 4
#define SHARE_SPANS 3

enum share_kind {
	SHARE_PD = 1,
	SHARE_MR,
	SHARE_DM,
};

/* A part of a region that lies in one piece in its owner. */
struct share_span {
	uint64_t offset, length; /* in the region */
	uint64_t address;
};

struct share_facts {
	uint8_t kind; /* enum share_kind */
	bool keys_differ;
	uint16_t member;  /* that has a region's bytes */
	uint32_t pd;	  /* a region's, by its handle */
	uint64_t process; /* that has made it: see struct key_table */
	uint32_t key, access;
	uint64_t iova, length;
	struct share_span
		spans[SHARE_SPANS]; /* in order; others cannot reach what they leave out */
};

/* An importer's wish to deregister a region, and its owner's refusal. */
enum share_request {
	REQUEST_NONE,
	REQUEST_MADE,
	REQUEST_BUSY,
};

struct share_record {
	/* The handle, or 0, in the top half. The low half counts changes, and is odd during one. */
	uint64_t state;
	uint64_t request; /* the handle in the top half, and an enum share_request */
	uint64_t facts[sizeof(struct share_facts) / sizeof(uint64_t)];
	uint32_t uses;
};

/* A context in some process. Written by that process, but see memory/share/members.c. */
struct share_member {
	uint32_t state;
	uint32_t asked; /* an importer has made a request for one of its regions */
	bool has_life;	/* see memory/share/life.h */
	/* How to wake the thread that answers requests; the name is 0 if there is none. */
	uint32_t wake_key;
	uint64_t wake_name;
	struct remote_memory memory;
	struct remote_call calls[MEMBER_CALLS];
};

struct share_table {
	uint64_t magic;
	uint32_t device;
	uint32_t imported; /* some context has imported one of its objects */
	uint32_t live;	   /* how many slots are taken */
	uint32_t next;	   /* where the search for a free one goes on */
	uint32_t used;	   /* no slot from here on was ever taken */
	uint32_t members_used;
	struct share_member members[SHARE_MEMBERS];
	/*
	 * By key_index(), so that no two processes draw the same key and a lookup is one step: the
	 * member plus 1, and below that the slot of the region's record, or 0.
	 */
	uint32_t keys[KEY_TABLE_SIZE];
	struct share_record records[SHARE_SLOTS];
};

/* One context's view of the table, in its own memory. The key table's lock covers changes. */
struct share {
	struct list node;	   /* its owner's */
	struct share_table *table; /* NULL where the host allows none; it then has no records */
	const int *fd;		   /* the cmd_fd, or -1 once the program has closed that */
	struct key_table *keys;
	uint64_t joined_as;	     /* keys->process when it joined, so a forked child has not */
	struct share_member *member; /* NULL if there was no room */
	bool can_copy;		     /* its member's calls are ready */
	void *life;
	struct remote_owner owner;
};

/* Returns the cmd_fd. Where the host allows no such file, that is /dev/null, and `table` NULL. */
int share_create(struct share_table **table, uint32_t device);
/* For another context's cmd_fd. Returns NULL with errno. */
struct share_table *share_open(int fd);
void share_close(struct share_table *table);

static inline uint32_t state_handle(uint64_t state)
{
	return (uint32_t)(state >> 32);
}

/* NULL for what cannot be a handle. */
struct share_record *share_record_of(const struct share *share, uint32_t handle);

/* Returns the handle. If the table is full, that is one that nobody can import. */
uint32_t share_add(const struct share *share, const struct share_facts *facts);
/* Such a handle. */
uint32_t share_unlisted_handle(void);
/* Returns whether the object was there. */
bool share_remove(const struct share *share, uint32_t handle);

/* Between these two, its readers are told to try again. The first returns whether it was there. */
bool share_begin_change(const struct share *share, uint32_t handle);
void share_end_change(const struct share *share, uint32_t handle, const struct share_facts *facts);

/* Copies the facts, and returns the state that they belong to. While that is odd, they may be torn.
 */
uint64_t share_read_record(const struct share_record *record, struct share_facts *facts);
/* Returns false if the handle names no object of this kind. */
bool share_read(const struct share *share, uint32_t handle, enum share_kind kind,
		struct share_facts *facts);

/* Whether this process has made that object. A forked child has its parent's, but has not. */
bool share_is_own(const struct share *share, uint32_t handle);

/* Maps the bytes of a block of device memory. Returns NULL if it has none in the file. */
void *share_map_block(const struct share *share, uint32_t handle);
