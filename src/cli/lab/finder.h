/* Finds the user's labs from outside, by their first processes. */
#pragma once
#include <sys/types.h>

#include "base/base.h"

/* What a lab's first process is called. */
#define LAB_PROCESS_NAME "urnic-lab"
#define MAX_LABS_FOUND 32

struct found_lab {
	pid_t init;    /* its first process */
	pid_t command; /* that one's parent, the `urnic lab` that the user has started */
};

/* The labs that this user has started in this network namespace, as far as they fit. */
uint32_t labs_find(struct found_lab labs[MAX_LABS_FOUND]);

/* The user's labs that a pid stands for: that of `urnic lab`, of its starter, or of a member. */
uint32_t labs_find_by_pid(pid_t pid, struct found_lab labs[MAX_LABS_FOUND]);

/*
 * Opens a process's directory in /proc, which stays that process's when its pid is used again.
 * Gives -1 with ESRCH if there is none, or with EPERM if it is another user's.
 */
int process_open_own(pid_t pid);

/* 0 if it has ended, or has none that we can see. */
pid_t process_parent(pid_t pid);

/* Whether both live, and are in the same namespace. `kind` is as in /proc/PID/ns. */
bool processes_share(pid_t one, pid_t other, const char *kind);
