/*
 * Our descriptors inside the program. It does not know of them, and may close or replace any
 * number, so the shim asks here before it lets that happen.
 */
#pragma once
#include <stdbool.h>

/* Shells redirect the numbers below this one without asking whose they are. */
#define FD_KEPT_FROM 300

/*
 * Marks a descriptor as ours: the program cannot close it, and a forked child does not keep it,
 * since there it would hold a port or a dead parent's connections. Returns it, moved off 0 to 2;
 * passes -1 through.
 */
int fd_private(int fd);
bool fd_is_private(int fd);

/* The lowest private descriptor from `fd` on, or -1. */
int fd_next_private(unsigned int fd);

/*
 * The same for one that we keep for long. *place, and no copy of it, holds the number: it moves out
 * of the way of the program's low ones, again if the program wants that number, and is -1 in a
 * child. Call this again when the variable moves. The caller holds one of our locks, since the
 * shim takes them all before it closes such numbers. Returns whether there is a descriptor.
 */
bool fd_keep(int *place, int fd);

/* For one that the program knows, such as a channel's. *place becomes -1 if the program closes it.
 */
void fd_lend(int *place, int fd);

bool fd_is_lent(int fd);

/* The program is about to close or replace this descriptor. */
void fd_note_closed(int fd);

/* The lowest lent descriptor from `fd` on, or -1. */
int fd_next_lent(unsigned int fd);

/* Gives a kept descriptor another number, while nobody uses it. Returns false if it cannot. */
bool fd_renumber(int fd);

/* Closes any descriptor of ours. Ignores -1 and keeps errno. */
void fd_close(int fd);

/* Also sets *place to -1. */
void fd_drop(int *place);

/* In a forked child. */
void fd_close_all_private(void);
