/* Staying behind as a program's parent, as invisibly as can be. */
#pragma once
#include <sys/types.h>

#include "base/base.h"

/*
 * As fork(), but the child is killed when this process ends. Both have the signals blocked that
 * supervise() passes on. Returns -1 after a line on stderr.
 */
pid_t supervise_fork(void);

/* For a child that is about to become the program: restores the signals. */
void supervise_release(void);

/* Whether one of those signals has come meanwhile. Returns its number, or 0. */
int supervise_pending(void);

/* Passes signals on, and reaps all children, until this one has ended. Returns its wait status. */
int supervise(pid_t child);
/* The same, but returns false at the deadline, which may be NEVER. */
bool supervise_until(pid_t child, nanos deadline, int *wait_status);

/* A wait status as a shell gives it. */
int shell_status(int wait_status);

/* Ends this process in the same way, by the same signal if need be. */
_Noreturn void end_like(int wait_status);
