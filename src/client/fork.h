/*
 * Freezing the library: one thread takes every lock, so that no other is in the midst of anything.
 * That is done around fork(), and to give a descriptor another number.
 */
#pragma once
#include <stdbool.h>

/* One part's locks. */
struct fork_hooks {
	void (*freeze)(void); /* takes them */
	void (*thaw)(void);   /* releases them */
	/* In the child, before `thaw`, and once every private descriptor is closed. May be NULL. */
	void (*in_child)(void);
};

/* In the order of their locks' ranks. */
enum fork_stage {
	FORK_LIFE,
	FORK_NETLINK,
	FORK_DEVFS,
	FORK_ENDING,
	FORK_DOORBELLS,
	FORK_CARD,
	FORK_OBJECTS,
	FORK_LANES,
	FORK_CHECK,
	FORK_EVENTS,
	FORK_FILES,
	FORK_SESSION,
	FORK_STAGES,
};

/* Call it before the first use of those locks. Calling it again costs little. */
void on_fork(enum fork_stage stage, const struct fork_hooks *hooks);

/* The stages from this one on. */
void freeze_from(enum fork_stage first);
void thaw_from(enum fork_stage first);

/* Whether this is a child of vfork(), which must leave its parent's memory alone. */
bool memory_is_borrowed(void);
