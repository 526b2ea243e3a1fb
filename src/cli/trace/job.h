/*
 * The life of a trace's file. Each process records into a part of its own, in a directory beside
 * the file. The command that has started a job writes the file from all parts when the job ends.
 * Jobs that run at the same time share the directory, and the last of them removes it.
 */
#pragma once
#include <stdbool.h>

/*
 * With --trace, settles the path for the programs, and starts afresh unless another job is using
 * it. Returns false after a line on stderr.
 */
bool trace_prepare(void);

/* Whether this command must stay until its job has ended, to write the file. */
bool trace_needs_writing(void);

/* Takes that on, if so. The file is then written even if this process is killed. */
void trace_guard(void);

/* Writes it, if so. Returns the job's wait status, or a failure in place of a success. */
int trace_finish(int wait_status);
