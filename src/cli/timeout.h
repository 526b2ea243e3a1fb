/* --timeout: a job that runs too long is told why it hangs, and is ended. */
#pragma once
#include <sys/types.h>

#include "base/base.h"

/* As for timeout(1). */
#define EXIT_TIMED_OUT 124

/* Reads a time such as 10, 500ms or 2m. Returns false after a line on stderr. */
bool timeout_read(const char *text, nanos *time);

/*
 * For `run` and `lab`: takes the option's value, or with NULL that of URNIC_TIMEOUT, which the job
 * does not inherit. 0 means none. Returns false after a line on stderr.
 */
bool timeout_choose(const char *option);
bool timeout_is_set(void);

/* Before the job is started, so that no process of it can get away. */
void timeout_prepare(void);

/*
 * As supervise(), but if the time runs out, it prints the report of `urnic why` on stderr, and ends
 * all that this process has started but urnic's own. Returns whether the job had ended in time.
 */
bool timeout_supervise(pid_t child, int *wait_status);
