/* RLIMIT_MEMLOCK, as Linux applies it to what a card pins. Only --strict and --check count. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

/* What one region or queue has added to the process's count. */
struct charge {
	uint64_t bytes;
	pid_t pid; /* a forked child starts from 0, and owes nothing of its parent's */
};

/*
 * Counts whole pages, even if another region has them too. `what` is as in "registration". Returns
 * 0, or with --strict ENOMEM or EPERM.
 */
int memlock_charge(struct charge *charge, uint64_t bytes, const char *what);

/* Does nothing for a charge that is zeroed, or already given back. */
void memlock_refund(struct charge *charge);
