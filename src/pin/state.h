/* What a pin consists of, for this folder. */
#pragma once

#include "base/list.h"
#include "memory/region.h"
#include "pin/memlock.h"

/* Under `pins_lock`, but for the range and the origin, which never change. */
struct pin {
	struct backing backing; /* its region's, and its windows' */
	struct list node;	/* in `pins` */
	uintptr_t start, end;	/* whole pages */
	const char *origin;	/* the call that made the region, for --check */
	struct charge charge;
	bool marked;   /* see pin/marks.h */
	bool reported; /* --check has said that it is stale */
	/* These two are mapped when the first page is found to be gone from its address. */
	uint8_t *gone;	     /* a flag for each page */
	char *stand_in;	     /* takes the place of such pages, if they could not be kept */
	uint32_t slot_count; /* 0 if the pages could not be kept */
	uint16_t slots[];    /* see pin/uring.h */
};

extern struct list pins;
extern struct lock pins_lock;

static inline void pins_take_lock(void)
{
	lock_take(&pins_lock, RANK_PINS);
}

static inline void pins_release_lock(void)
{
	lock_release(&pins_lock, RANK_PINS);
}
