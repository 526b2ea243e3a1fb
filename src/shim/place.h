/*
 * Resolves a path as the kernel would if the device's tree were mounted among the host's files.
 * A path that cannot lead there costs one pass over its text. Nothing here changes errno.
 */
#pragma once

#include <sys/types.h>

#include "base/base.h"

#define PLACE_PATH_SIZE 512
/* For what has no inode of its own. A node's is this plus its number. */
#define PLACE_INODE 0x75726e000000

/* Where a path leads that passes through the tree. It may end outside. */
struct place {
	char shown[PLACE_PATH_SIZE]; /* the canonical path, as the program should see it */
	char real[PLACE_PATH_SIZE];  /* what to give the kernel */
	dev_t node;    /* the numbers, if it is a device node; /dev/null then stands in */
	bool stand_in; /* `real` is another file, so its inode must not show */
};

/* What the caller will do with a path. */
enum {
	PLACE_FOLLOW = 1, /* follow a link in the last component */
	PLACE_OPEN = 2,	  /* open or enter it, and not only ask about it */
};

/* The two steps of PLACE(). `dir` is as for openat(). */
bool place_is_candidate(int dir, const char *path);
struct place *place_resolve(struct place *place, int dir, const char *path, int how);

/* Gives NULL for a path that is not ours. The place lasts until the calling function returns. */
#define PLACE(dir, path, how)                                                            \
	(unlikely(place_is_candidate(dir, path))                                         \
		 ? place_resolve(__builtin_alloca(sizeof(struct place)), dir, path, how) \
		 : NULL)

/* If a directory, which may be AT_FDCWD, lies in the tree, gives the path that it shows. */
bool place_of_directory(int dir, char shown[PLACE_PATH_SIZE]);

/* To call after chdir() and fchdir(). */
void place_note_move(void);

/* Once a program has listed /dev, its questions about our entry there start no agent. */
void place_note_dev_listed(void);
