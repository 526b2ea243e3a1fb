/*
 * The hooks on fts(3). libc's walk does not call our other hooks, so it gets the real paths of the
 * device's files as roots, and the entry that it has just given shows the program's path.
 */
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/files.h"
#include "host/sysfs.h"
#include "shim/next.h"
#include "shim/place.h"

/* Our roots begin so, which tells them from a walk that comes by the real files on its own. */
#define MARK "//"

struct roots {
	char **paths;
	size_t count;
	bool changed, failed;
};

static void add_root(struct roots *roots, const char *path, bool in_tree)
{
	char tree[FILES_ROOT_SIZE], *copy;

	in_tree = in_tree && files_root(tree, false);
	roots->changed |= in_tree;
	if (asprintf(&copy, "%s%s%s", in_tree ? MARK : "", in_tree ? tree + 1 : "", path) < 0)
		roots->failed = true;
	else
		roots->paths[roots->count++] = copy;
}

/* A root above the tree stays, and is followed by the tree's tops that lie below it. */
static void add_roots(struct roots *roots, const char *root)
{
	char path[PATH_MAX], top[PATH_MAX];

	/* From a working directory in the tree, libc finds the files by itself. */
	if ((*root != '/' && place_of_directory(AT_FDCWD, path)) || !realpath(root, path))
		*path = '\0';
	if (sysfs_covers(root) && !strstr(root, ".."))
		add_root(roots, root, true);
	else
		add_root(roots, sysfs_covers(path) ? path : root, sysfs_covers(path));
	for (int i = 0; sysfs_is_above(path) && i < sysfs_top_count(); i++) {
		snprintf(top, sizeof(top), "%s/%s", sysfs_tops[i].parent, sysfs_tops[i].name);
		if (!strncmp(top, path, strlen(path)) && top[strlen(path)] == '/')
			add_root(roots, top, true);
	}
}

static FTS *open_walk(__typeof__(fts_open) *next, char *const *given, int options, void *compare)
{
	size_t count = 0;

	while (given[count])
		count++;

	struct roots roots = { .paths = calloc(count * (1 + MAX_SYSFS_TOPS) + 1, sizeof(char *)) };

	for (size_t i = 0; roots.paths && i < count; i++)
		add_roots(&roots, given[i]);
	/* Every entry then has a status, and its fts_accpath is its fts_path. */
	if (roots.changed)
		options = (options | FTS_NOCHDIR) & ~FTS_NOSTAT;

	FTS *walk = roots.paths && !roots.failed ? next(roots.paths, options, compare) : NULL;

	while (roots.count)
		free(roots.paths[--roots.count]);
	free(roots.paths);
	return walk;
}

/* Moves the start of the current entry's path, which lies in the walk's buffer, to this offset. */
static void start_path_at(FTS *walk, size_t offset)
{
	FTSENT *entry = walk->fts_cur;

	if (!entry || entry->fts_path == walk->fts_path + offset)
		return;
	entry->fts_pathlen += entry->fts_path - (walk->fts_path + offset);
	entry->fts_path = entry->fts_accpath = walk->fts_path + offset;
}

/* The path to show is the end of the real one. */
static void *disguise(FTS *walk, void *result)
{
	char shown[PATH_MAX];

	if (!walk->fts_cur || walk->fts_cur->fts_info == FTS_INIT ||
	    strncmp(walk->fts_path, MARK, strlen(MARK)) != 0)
		return result;
	snprintf(shown, sizeof(shown), "%s", walk->fts_path);
	if (!files_disguise(shown))
		return result;
	start_path_at(walk, strlen(walk->fts_path) - strlen(shown));
	if (sysfs_node_number(shown) && !stat(shown, walk->fts_cur->fts_statp))
		walk->fts_cur->fts_info = FTS_DEFAULT;
	return result;
}

/* On 64-bit systems the two families have the same structs. */
#define FTS_HOOKS(family, walk_type, entry_type)                                                  \
	EXPORT walk_type *family##_open(char *const *roots, int options,                          \
					int (*compare)(const entry_type **, const entry_type **)) \
	{                                                                                         \
		return (void *)open_walk((void *)NEXT(family##_open), roots, options, compare);   \
	}                                                                                         \
	EXPORT entry_type *family##_read(walk_type *walk)                                         \
	{                                                                                         \
		start_path_at((void *)walk, 0);                                                   \
		return disguise((void *)walk, NEXT(family##_read)(walk));                         \
	}                                                                                         \
	EXPORT entry_type *family##_children(walk_type *walk, int options)                        \
	{                                                                                         \
		start_path_at((void *)walk, 0);                                                   \
		return disguise((void *)walk, NEXT(family##_children)(walk, options));            \
	}

/* clang-format off */
FTS_HOOKS(fts, FTS, FTSENT)
FTS_HOOKS(fts64, FTS64, FTSENT64)
