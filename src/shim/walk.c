/* The hooks on fts(3), and the walk that replaces libc's where the device's tree is met. */
#include "shim/walk.h"

#include <dirent.h>
#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "host/sysfs.h"
#include "shim/next.h"

/*
 * Our walks never change directory, and have this for their fts_array. fts_cur is the entry last
 * given, and fts_child its children, if they have been read. libc's fts_set() serves both kinds.
 */
static FTSENT *mark_of_ours;

bool walk_meets_tree(const char *root)
{
	int saved_errno = errno;
	char *path = realpath(root, NULL);
	bool meets = path && (sysfs_covers(path) || sysfs_is_above(path));

	free(path);
	errno = saved_errno;
	return meets;
}

/* One block holds the entry, its name, its status and its path. */
static FTSENT *new_entry(FTSENT *parent, const char *name)
{
	const char *above = parent ? parent->fts_path : "";
	size_t length = strlen(name), stem = strlen(above), capacity = stem + length + 2;
	size_t head = align_up(sizeof(FTSENT) + length, _Alignof(struct stat));
	char *block = calloc(1, head + sizeof(struct stat) + capacity);
	FTSENT *entry = (void *)block;

	if (!entry)
		return NULL;
	entry->fts_parent = parent;
	entry->fts_level = parent ? parent->fts_level + 1 : FTS_ROOTPARENTLEVEL;
	entry->fts_instr = FTS_NOINSTR;
	entry->fts_statp = (void *)(block + head);
	entry->fts_path = entry->fts_accpath = block + head + sizeof(struct stat);
	entry->fts_pathlen = snprintf(entry->fts_path, capacity, "%s%s%s", above,
				      stem && above[stem - 1] != '/' ? "/" : "", name);
	entry->fts_namelen = length;
	memcpy(block + offsetof(FTSENT, fts_name), name, length + 1);
	return entry;
}

static void free_entries(FTSENT *entry)
{
	for (FTSENT *next; entry; entry = next) {
		next = entry->fts_link;
		free(entry);
	}
}

static bool is_dots(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

static int kind_of_directory(FTSENT *entry)
{
	if (entry->fts_level > FTS_ROOTLEVEL && is_dots(entry->fts_name))
		return FTS_DOT;
	for (FTSENT *above = entry->fts_parent; above->fts_parent; above = above->fts_parent)
		if (above->fts_ino == entry->fts_ino && above->fts_dev == entry->fts_dev) {
			entry->fts_cycle = above;
			return FTS_DC;
		}
	return FTS_D;
}

/* Fills in an entry's status, and returns its fts_info. */
static int examine(const FTS *walk, FTSENT *entry, bool follow)
{
	struct stat *status = entry->fts_statp;

	follow |= walk->fts_options & FTS_LOGICAL;
	if ((follow ? stat : lstat)(entry->fts_path, status)) {
		int err = errno;

		if (follow && !lstat(entry->fts_path, status))
			return FTS_SLNONE;
		entry->fts_errno = err;
		return FTS_NS;
	}
	entry->fts_dev = status->st_dev;
	entry->fts_ino = status->st_ino;
	entry->fts_nlink = status->st_nlink;
	if (S_ISDIR(status->st_mode))
		return kind_of_directory(entry);
	if (S_ISLNK(status->st_mode))
		return FTS_SL;
	return S_ISREG(status->st_mode) ? FTS_F : FTS_DEFAULT;
}

/* Adds an entry to a list, in the caller's order or else at the end. */
static bool add_entry(const FTS *walk, FTSENT **list, FTSENT *parent, const char *name)
{
	FTSENT *entry = new_entry(parent, name);

	if (!entry)
		return false;
	entry->fts_info =
		examine(walk, entry,
			entry->fts_level == FTS_ROOTLEVEL && walk->fts_options & FTS_COMFOLLOW);
	while (*list && (!walk->fts_compar || walk->fts_compar(list, &entry) <= 0))
		list = &(*list)->fts_link;
	entry->fts_link = *list;
	*list = entry;
	return true;
}

/* Reads the current directory into fts_child. Returns 0 or an errno. */
static int read_children(FTS *walk)
{
	DIR *stream = opendir(walk->fts_cur->fts_path);
	int err = 0;

	if (!stream)
		return errno;
	for (const struct dirent *entry; !err && (entry = readdir(stream));)
		if ((walk->fts_options & FTS_SEEDOT || !is_dots(entry->d_name)) &&
		    !add_entry(walk, &walk->fts_child, walk->fts_cur, entry->d_name))
			err = ENOMEM;
	closedir(stream);
	return err;
}

static void forget_children(FTS *walk)
{
	free_entries(walk->fts_child);
	walk->fts_child = NULL;
}

static int close_walk(FTS *walk)
{
	forget_children(walk);
	for (FTSENT *entry = walk->fts_cur, *parent; entry; entry = parent) {
		parent = entry->fts_parent;
		free_entries(entry);
	}
	free(walk);
	return 0;
}

static FTS *open_walk(char *const *roots, int options, int (*command)(const void *, const void *))
{
	FTS *walk = malloc(sizeof(*walk));
	FTSENT *top = new_entry(NULL, ""), *start = top ? new_entry(top, "") : NULL;

	if (!walk || !start) {
		free(walk);
		free(start);
		free(top);
		return NULL;
	}
	/* The walk begins on an entry that only leads to the roots. */
	start->fts_info = FTS_INIT;
	*walk = (FTS){ .fts_cur = start,
		       .fts_array = &mark_of_ours,
		       .fts_compar = command,
		       .fts_options = options | FTS_NOCHDIR };
	for (; *roots; roots++)
		if (!add_entry(walk, &start->fts_link, top, *roots)) {
			close_walk(walk);
			return null_with(ENOMEM);
		}
	return walk;
}

/* A root's name has been its whole path, for sorting. */
static void begin_root(FTS *walk, FTSENT *root)
{
	char *name = (char *)root + offsetof(FTSENT, fts_name), *slash = strrchr(name, '/');

	if (slash && strcmp(name, "/") != 0) {
		root->fts_namelen = strlen(slash + 1);
		memmove(name, slash + 1, root->fts_namelen + 1);
	}
	walk->fts_dev = root->fts_dev;
}

/* Moves to the first of a list of siblings that is not to be skipped, or back up to the parent. */
static FTSENT *move_on(FTS *walk, FTSENT *entry, FTSENT *parent)
{
	for (FTSENT *next; entry && entry->fts_instr == FTS_SKIP; entry = next) {
		next = entry->fts_link;
		free(entry);
	}
	walk->fts_cur = entry ?: parent;
	if (!entry) {
		parent->fts_info = FTS_DP;
		return parent->fts_parent ? parent : null_with(0);
	}
	if (entry->fts_level == FTS_ROOTLEVEL)
		begin_root(walk, entry);
	if (entry->fts_instr == FTS_FOLLOW) {
		entry->fts_info = examine(walk, entry, true);
		entry->fts_instr = FTS_NOINSTR;
	}
	return entry;
}

static FTSENT *descend(FTS *walk, bool skip)
{
	FTSENT *directory = walk->fts_cur;

	skip |= walk->fts_options & FTS_XDEV && directory->fts_dev != walk->fts_dev;
	if (!skip && !walk->fts_child)
		directory->fts_errno = read_children(walk);
	if (skip || directory->fts_errno) {
		forget_children(walk);
		directory->fts_info = skip ? FTS_DP : FTS_DNR;
		return directory;
	}

	FTSENT *children = walk->fts_child;

	walk->fts_child = NULL;
	return move_on(walk, children, directory);
}

static FTSENT *read_walk(FTS *walk)
{
	FTSENT *entry = walk->fts_cur, *parent = entry->fts_parent, *next = entry->fts_link;
	bool is_link = entry->fts_info == FTS_SL || entry->fts_info == FTS_SLNONE;
	int instruction = entry->fts_instr;

	if (!parent)
		return null_with(0);
	entry->fts_instr = FTS_NOINSTR;
	if (instruction == FTS_AGAIN || (instruction == FTS_FOLLOW && is_link)) {
		forget_children(walk);
		entry->fts_info = examine(walk, entry, instruction == FTS_FOLLOW);
		return entry;
	}
	if (entry->fts_info == FTS_D)
		return descend(walk, instruction == FTS_SKIP);
	free(entry);
	return move_on(walk, next, parent);
}

static FTSENT *list_children(FTS *walk, int options)
{
	if (options && options != FTS_NAMEONLY)
		return null_with(EINVAL);
	errno = 0;
	if (walk->fts_cur->fts_info == FTS_INIT)
		return walk->fts_cur->fts_link;
	forget_children(walk);
	errno = walk->fts_cur->fts_info == FTS_D ? read_children(walk) : 0;
	if (errno)
		forget_children(walk);
	return walk->fts_child;
}

static bool any_meets_tree(char *const *roots)
{
	while (*roots && !walk_meets_tree(*roots))
		roots++;
	return *roots;
}

/* On 64-bit systems the two families have the same structs. */
#define IS_OURS(walk) ((void *)(walk)->fts_array == &mark_of_ours)
#define FTS_HOOKS(family, walk_type, entry_type)                                                  \
	EXPORT walk_type *family##_open(char *const *roots, int options,                          \
					int (*command)(const entry_type **, const entry_type **)) \
	{                                                                                         \
		if (options & ~FTS_OPTIONMASK || !any_meets_tree(roots))                          \
			return NEXT(family##_open)(roots, options, command);                      \
		return (void *)open_walk(roots, options, (void *)command);                        \
	}                                                                                         \
	EXPORT entry_type *family##_read(walk_type *walk)                                         \
	{                                                                                         \
		return IS_OURS(walk) ? (void *)read_walk((void *)walk)                            \
				     : NEXT(family##_read)(walk);                                 \
	}                                                                                         \
	EXPORT entry_type *family##_children(walk_type *walk, int options)                        \
	{                                                                                         \
		return IS_OURS(walk) ? (void *)list_children((void *)walk, options)               \
				     : NEXT(family##_children)(walk, options);                    \
	}                                                                                         \
	EXPORT int family##_close(walk_type *walk)                                                \
	{                                                                                         \
		return IS_OURS(walk) ? close_walk((void *)walk) : NEXT(family##_close)(walk);     \
	}

/* clang-format off */
FTS_HOOKS(fts, FTS, FTSENT)
FTS_HOOKS(fts64, FTS64, FTSENT64)
