/* The forms of `urnic fault` that act on a lab's links. */
#pragma once
#include "abi/lab_state.h"

#define LAB_FAULT_FORMS \
	"link-down|link-up HOST[:RAIL], link HOST[:RAIL] SHAPE, partition HOST,... HOST,... [--one-way], crash HOST, or heal"

bool is_lab_fault(const char *name);

/* Takes the words after `fault`. Returns an exit status. */
int lab_fault(char **words);

/* Heals the lab, and gives each link its first shape. Programs follow at their next rescan. */
bool lab_reset(void);

/* Gives a link this shape. Running programs follow it once they have been told to rescan. */
void lab_set_shape(struct lab_link *link, struct link_shape shape);
