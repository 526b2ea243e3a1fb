/* ftw() and nftw() on top of our other hooks, which libc's own do not call. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "host/sysfs.h"
#include "shim/next.h"

struct walk {
	__nftw_func_t report;
	__ftw_func_t report_plainly; /* in its place, for ftw() */
	int flags;
	dev_t device; /* of the root */
	int home;     /* for FTW_CHDIR: the caller's working directory */
	void *seen;   /* a tsearch() tree of the directories so far, if links are followed */
};

static bool is_new(struct walk *walk, const struct stat *status)
{
	char *name, **found;

	if (asprintf(&name, "%lx %lx", status->st_dev, status->st_ino) < 0)
		return false;
	found = tsearch(name, &walk->seen, (__compar_fn_t)strcmp);
	if (found && *found == name)
		return true;
	free(name);
	return false;
}

static int report(const struct walk *walk, const char *path, const struct stat *status, int type,
		  struct FTW at)
{
	if (!walk->report)
		return walk->report_plainly(path, status, type == FTW_SLN ? FTW_NS : type);
	if (!(walk->flags & FTW_CHDIR))
		return walk->report(path, status, type, &at);

	/* As in glibc, a directory's last report comes from inside it. */
	const char *directory = strndupa(path, type == FTW_DP ? PATH_MAX : at.base);
	int result = *directory && chdir(directory) ? -1 : walk->report(path, status, type, &at);

	return fchdir(walk->home) ? -1 : result;
}

static int is_child(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* The walk goes on after this answer to a report, if the caller has asked for such answers. */
static int pass(const struct walk *walk, int result, int answer)
{
	return walk->flags & FTW_ACTIONRETVAL && result == answer ? 0 : result;
}

static int visit(struct walk *walk, const char *path, int level)
{
	struct FTW at = { .base = (int)(basename(path) - path), .level = level };
	struct dirent **children = NULL;
	struct stat status = { 0 };
	int type = FTW_F, count = 0, result = 0;

	if ((walk->flags & FTW_PHYS ? lstat : stat)(path, &status))
		type = lstat(path, &status) ? FTW_NS : FTW_SLN;
	if (!level)
		walk->device = status.st_dev;
	if (walk->flags & FTW_MOUNT && type != FTW_NS && status.st_dev != walk->device)
		return 0;
	if (S_ISDIR(status.st_mode)) {
		if (!(walk->flags & FTW_PHYS) && !is_new(walk, &status))
			return 0;
		count = scandir(path, &children, is_child, NULL);
		type = count < 0 ? FTW_DNR : walk->flags & FTW_DEPTH ? FTW_DP : FTW_D;
	} else if (type == FTW_F && S_ISLNK(status.st_mode)) {
		type = FTW_SL;
	}
	if (type != FTW_DP)
		result = report(walk, path, &status, type, at);

	int below = result;

	for (int i = 0; i < count; free(children[i++])) {
		char *child;

		if (below)
			continue;
		if (asprintf(&child, "%s/%s", path, children[i]->d_name) < 0)
			child = NULL;
		below = child ? visit(walk, child, level + 1) : -1;
		free(child);
	}
	free(children);
	if (!result)
		result = pass(walk, below, FTW_SKIP_SIBLINGS);
	if (!result && type == FTW_DP)
		result = report(walk, path, &status, type, at);
	return pass(walk, result, FTW_SKIP_SUBTREE);
}

static int walk_from(const char *root, struct walk *walk)
{
	char *path = strdupa(root);

	for (size_t end = strlen(path); end > 1 && path[--end] == '/';)
		path[end] = '\0';
	walk->home = walk->flags & FTW_CHDIR ? sys_open(".", O_PATH) : -1;

	int result = pass(walk, visit(walk, path, 0), FTW_SKIP_SIBLINGS);

	tdestroy(walk->seen, free);
	fd_close(walk->home);
	return result;
}

/* A walk from "/" is left to libc. */
static bool meets_tree(const char *root)
{
	char path[PATH_MAX];

	return realpath(root, path) && (sysfs_covers(path) || sysfs_is_above(path));
}

#define FTW_HOOKS(suffix)                                                                       \
	EXPORT int ftw##suffix(const char *path, __ftw##suffix##_func_t function, int fds)      \
	{                                                                                       \
		if (!meets_tree(path))                                                          \
			return NEXT(ftw##suffix)(path, function, fds);                          \
		return walk_from(path, &(struct walk){ .report_plainly = (void *)function });   \
	}                                                                                       \
	EXPORT int nftw##suffix(const char *path, __nftw##suffix##_func_t function, int fds,    \
				int flags)                                                      \
	{                                                                                       \
		if (!meets_tree(path))                                                          \
			return NEXT(nftw##suffix)(path, function, fds, flags);                  \
		return walk_from(path,                                                          \
				 &(struct walk){ .report = (void *)function, .flags = flags }); \
	}

/* clang-format off */
FTW_HOOKS()
FTW_HOOKS(64)
