/*
 * Where each pin's pages are now, for this folder. A change needs both the key table's lock and
 * `extents_lock`, so either is enough for reading. Nothing here calls the allocator.
 */
#pragma once

#include "base/ranges.h"
#include "memory/keys.h"
#include "memory/pin/memlock.h"

enum extent_flags {
	EXTENT_OURS = 1,      /* it lies in a mapping of ours, which ends with its last extent */
	EXTENT_ALIAS = 2,     /* the program still has the same pages at their addresses */
	EXTENT_PROTECTED = 4, /* the processor may not access it as the region needs */
	EXTENT_MOVING = 8,    /* the kernel is moving it, to an address that is not known yet */
	EXTENT_COPIED = 16,   /* it holds a copy, and the pages themselves were left */
};

/* Some of a pin's pages, which lie together. What no extent covers is lost. */
struct extent {
	struct range home;  /* their addresses at registration; in the pin's set */
	struct range now;   /* in `set` */
	struct ranges *set; /* `located`, or that of whoever is moving them */
	struct pin *pin;
	unsigned int flags;
};

struct pin {
	struct ranges extents;
	uintptr_t start, end; /* whole pages */
	uint64_t at_home;     /* how many bytes lie at their addresses, with no flag */
	uint64_t serial;      /* see pins_serial() */
	uint32_t changes;     /* counts those of its extents */
	uint32_t moving;      /* how many extents have EXTENT_MOVING */
	bool writable;
	bool reported;	  /* --check has said that its memory was given up */
	const char *loss; /* why some pages are lost, for --explain */
	struct charge charge;

	/* Under the key table's lock alone. */
	struct region *region; /* NULL while it is in no table */
	bool paused;	       /* see memory/pin/departure.c */
	struct pin *next_paused;
};

/* RANK_PINS. An access to a displaced region holds it, so that its pages stay where they are. */
extern struct lock extents_lock;
/* The extents of all pins, by where they are now. */
extern struct ranges located;

#define extent_at(its_range) container_of(its_range, struct extent, now)
#define extent_from(its_range) container_of(its_range, struct extent, home)

static inline void extents_take_lock(void)
{
	lock_take(&extents_lock, RANK_PINS);
}

static inline void extents_release_lock(void)
{
	lock_release(&extents_lock, RANK_PINS);
}

static inline bool pin_is_at_home(const struct pin *pin)
{
	return pin->at_home == pin->end - pin->start;
}

/* Maps pages far from the program's, so that they do not fill a hole that it means to use again. */
void *extents_map(uintptr_t like, size_t size, int rights);

/* Adds one to `located`. Returns false without memory. */
bool extent_add(struct pin *pin, uintptr_t home, uintptr_t now, size_t length, unsigned int flags);

/* Cuts the set's extents at both addresses, so that each lies wholly inside them or outside. */
void extents_cut(struct ranges *set, uintptr_t start, uintptr_t end);

/* Files it in `set`, with this address and these flags. */
void extent_move(struct extent *extent, struct ranges *set, uintptr_t now, unsigned int flags);

/* Its pages are lost to its pin from now on. `loss` says why, or is NULL if the pin ends. */
void extent_remove(struct extent *extent, const char *loss);
void extents_remove_all(struct pin *pin);

/* Forgets every extent, for a forked child that found them half changed. */
void extents_reset(void);
