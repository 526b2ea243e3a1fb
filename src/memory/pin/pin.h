/*
 * A card keeps a region's pages, whatever the program then does with their addresses. A pin does
 * the same without the kernel's help. While the pages are at their addresses it does nothing, and
 * costs an access nothing. Just before the program gives them up, they are moved to an address of
 * ours (memory/pin/departure.h), and the region gets `pin_backing`, which finds them there.
 */
#pragma once

#include "memory/share/table.h"

/*
 * Gives a plain region at the program's addresses its `pin`, with the checks that Linux makes when
 * it pins pages. Its `table` is set. Returns 0 or an errno.
 */
int pin_new(struct region *region);
/* For one that no region has. Takes NULL too. */
void pin_free(struct pin *pin);

/* The key table's lock is held for these, which take a region without a pin too. */

/* As the region enters the table, and after its pages have moved: sets its backing. */
void pin_attach(struct region *region);
void pin_detach(struct region *region);
/* Tells where its bytes are, in SHARE_SPANS entries. */
void pin_describe(const struct region *region, struct share_span *spans);

/* The table of all pins, while there is any; otherwise NULL. */
extern struct key_table *pinned_table;
/* How many departures are between their two steps. Under the key table's lock. */
extern uint32_t open_departures;

/* Grows with each new pin. */
uint64_t pins_serial(void);

/* For the child of a fork. `interrupted` says that another thread had the key table's lock. */
void pins_forked(struct key_table *table, bool interrupted);
