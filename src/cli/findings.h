/*
 * --error-exitcode for a whole job. A script may ignore a program's status, or kill it, so each
 * process also notes its first finding in a file that the job's parent reads.
 */
#pragma once
#include <stdbool.h>

/* Whether the option is on, and no earlier command of the same job collects them. */
bool findings_need_collecting(void);

/* Makes that file in a directory, for the programs started from now on. False after a line. */
bool findings_collect(const char *directory);

/* Starts a process that removes the file if this one is killed. */
void findings_guard(void);

/* A directory has moved. If the file of an earlier command is under it, programs still find that.
 */
void findings_follow(const char *directory, const char *new_place);

/* For a lab whose rails have carried nothing. Returns whether that counts, after a line if so. */
bool findings_add_idle_rails(void);

/*
 * Removes the file. Returns the job's wait status, or that of --error-exitcode after a line. A job
 * that has succeeded without using the device gets that too.
 */
int findings_verdict(int wait_status);
