/* The forms of `urnic fault` that act on a lab's links and switches. */
#pragma once
#include "abi/lab_state.h"

#define LAB_FAULT_FORMS \
	"link-down|link-up LINK, link LINK SHAPE, switch-down|switch-up SWITCH, pause-storm LINK [off], partition HOST,... HOST,... [--one-way], crash HOST, or heal"

bool is_lab_fault(const char *name);

/* Takes the words after `fault`. Returns an exit status. */
int lab_fault(char **words);

/* Heals the lab, and gives each link its first shape. Programs follow at their next rescan. */
bool lab_reset(void);
