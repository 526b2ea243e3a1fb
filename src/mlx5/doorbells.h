/* The thread that watches doorbell records, and runs the lanes of their queues while they are busy.
 */
#pragma once
#include "base/list.h"
#include "device/lane_set.h"

/* A record that the thread watches. */
struct doorbell {
	struct list node; /* under RANK_DOORBELLS */
	/* Called under that lock. Does what the record asks for, and returns whether that was news.
	 */
	bool (*answer)(struct doorbell *doorbell);
	lane_set lanes; /* that its work runs on */
};

/* Starts the thread, unless it runs. Returns 0 or an errno. */
int doorbells_start(void);
void doorbells_add(struct doorbell *doorbell);
/* answer() is not called after this. Harmless on one that is in no list. */
void doorbells_remove(struct doorbell *doorbell);
/* The program has got a completion, so it may ring soon. It may be called under any lock. */
void doorbells_expect(void);
