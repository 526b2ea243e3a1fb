/*
 * Far memory is memory that the processor cannot touch: a GPU's. The bus is the one queue of copies
 * to and from it. Engines add to it and never wait, and one thread carries it out, in order
 * (memory/gpu/copier.h). So a read sees every earlier write, of whichever QP, as it does on PCIe.
 *
 * All bytes pass through the staging area. What is to be written waits there in a ring, and what
 * has been read lies in a block until its reader gives that back.
 */
#pragma once

#include "base/list.h"
#include "memory/region.h"

/* A block of an indirect key may need a copy for each of its bytes. */
#define BUS_COPIES (1U << 19)
#define BUS_BLOCKS 64
/* More than a process has QPs. */
#define BUS_CHAINS (1U << 19)

/* Only the copier calls these. Each returns NULL, or the cause of a failure. */
struct far_ops {
	/* Whether these bytes are still those that were registered. */
	const char *(*verify)(struct far_memory *memory, uint64_t at, uint64_t length);
	/* The copy lands after all that have begun on its queue. Its own bytes land in any order.
	 */
	const char *(*begin)(struct far_memory *memory, uint64_t at, void *bytes, uint64_t length,
			     bool writing);
	/* Waits for all copies on its queue. */
	const char *(*await)(struct far_memory *memory);
};

/* What a far region's positions lie in. */
struct far_memory {
	const struct far_ops *ops;
	struct bus *bus;
	void *queue;	  /* copies on different queues are not ordered by themselves */
	bool needs_flush; /* its kernels may see a card's writes late, and in any order */
	uint64_t ticket;  /* of its last copy; atomic */
};

/* Some copies that one owner waits for. It must last until bus_has_landed() for its ticket. */
struct bus_job {
	uint64_t ticket;     /* of its last copy; 0 while it has none */
	const char *failure; /* the cause, if a copy has failed */
	/* Once a copy has failed, the later ones of its chain are left out. 0 for no chain. */
	uint32_t chain;

	/* For --hostile. Its copies wait until `due`, or for a read. One that `passes` does not
	 * wait behind such copies. */
	nanos due;
	bool passes;
	bool detached; /* nobody waits for it, so it need not last */

	/* Of an atomic operation. The bytes of one with 4 are the low half of each value. */
	word_update *update;
	const void *argument;
	uint64_t old;
};

enum bus_kind {
	BUS_WRITE,
	BUS_READ,
	BUS_UPDATE,
};

struct bus_copy {
	struct far_memory *memory;
	struct bus_job *job; /* may be NULL */
	uint8_t *bytes;
	uint64_t at;
	uint64_t staged; /* the bus's, with this copy's bytes */
	nanos due;
	uint32_t length, chain;
	uint8_t kind; /* enum bus_kind */
	bool ends;    /* a message, so its last bytes must land last */
	bool passes;
	bool over; /* the copier's own: it has passed others, or has failed */
};

/* All but `taken` is its reader's. */
struct bus_block {
	struct list node;
	struct bus_job job;
	uint8_t *bytes;
	uint64_t source; /* the reader's name for what the bytes are a part of */
	uint32_t offset, length;
	bool taken;
};

/* `lock` covers all of it. Tickets count the copies from 1. */
struct bus {
	struct lock lock; /* RANK_BUS */
	/* The owner's, and fixed. The staging area has the ring, and then the blocks. */
	uint8_t *staging;
	uint32_t ring_size, block_size, block_count;
	void (*wake)(struct bus *bus); /* the copier has something new to do */

	uint64_t submitted, taken; /* the second is the last that the copier has seen */
	uint64_t landed;	   /* read without the lock; pairs with copier_publish() */
	uint64_t hurried;	   /* no copy up to this one waits until it is due */
	uint64_t base;		   /* the ticket before that of copies[0] */
	uint64_t staged, unstaged; /* the ring's head and its tail, in bytes */
	uint32_t blocks_taken;	   /* also read without the lock */

	struct bus_block blocks[BUS_BLOCKS];
	struct bus_copy copies[BUS_COPIES];

	uint32_t last_chain;		    /* atomic */
	uint32_t failed_chains[BUS_CHAINS]; /* each at its number's remainder; the copier's own */
};

/*
 * For regions with `far` set. It answers ACCESS_DONE once a copy is on the bus, and ACCESS_PENDING
 * while the bus has no room. A transfer needs a job, and one that reads needs a block for its
 * buffer.
 */
extern const struct backing far_backing;

static inline struct bus_copy *bus_copy_of(struct bus *bus, uint64_t ticket)
{
	return &bus->copies[(ticket - 1 - bus->base) % BUS_COPIES];
}

static inline bool bus_has_landed(const struct bus *bus, uint64_t ticket)
{
	return load_acquire(&bus->landed) >= ticket;
}

/* Until the copier has, a later write may become a part of that copy. Only a hint. */
static inline bool bus_has_taken(const struct bus *bus, uint64_t ticket)
{
	return load_relaxed(&bus->taken) >= ticket;
}

static inline uint32_t bus_new_chain(struct bus *bus)
{
	return atomic_add(&bus->last_chain, 1) ?: atomic_add(&bus->last_chain, 1);
}

/* Whether a packet of so many bytes would find room now. */
bool bus_has_room(struct bus *bus, uint32_t length);

/* Has all that is on the bus land without delay. Returns the ticket to wait for. */
uint64_t bus_flush(struct bus *bus);

/* Whether few blocks are left. */
static inline bool bus_is_short(const struct bus *bus)
{
	return load_relaxed(&bus->blocks_taken) >= bus->block_count - bus->block_count / 4;
}

/* Returns NULL if none is free. */
struct bus_block *bus_take_block(struct bus *bus);
/* Its copies may still be under way. */
void bus_give_block(struct bus *bus, struct bus_block *block);
