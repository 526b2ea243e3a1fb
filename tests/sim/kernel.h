/*
 * The kernel, as the memory layer sees it: copies between processes, robust mutexes, the locks that
 * prove a death, and sleep. A copy gives way before it begins, at each of its parts, and after it.
 */
#pragma once

#include "memory/remote.h"
#include "threads.h"

extern struct kernel {
	uint32_t forbid_rarity; /* a probe fails */
	uint32_t fail_rarity;	/* a copy fails halfway */
	bool failed;		/* one has */
	/* Called before a read's data moves, for what the owner does on its own core. */
	void (*while_reading)(int32_t pid);
	/* Called when the code outside the threads sleeps. */
	void (*while_sleeping)(void);
	bool life_ended[8]; /* by a member's number */
} kernel;

/* Forgets all processes. */
void kernel_begin(void);

/* For a process that has just opened its memory: gives it this id. */
void kernel_add_process(struct remote_memory *memory, int32_t pid);
/* It has died. With `reused`, a stranger with the same addresses has its id, and must not be
 * reached. */
void kernel_end_process(int32_t pid, bool reused);

/* Unlocks what the thread holds, as at its death. */
void kernel_forget_thread(const struct thread *thread);
