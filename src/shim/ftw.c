/* ftw() and nftw() on top of our fts, for walks that meet the device's tree. */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "shim/next.h"
#include "shim/walk.h"

/* For an entry that is not reported. */
#define SILENT (-1)

struct visit {
	int (*report)(const char *, const struct stat *, int, struct FTW *); /* nftw()'s */
	int (*report_plainly)(const char *, const struct stat *, int);	     /* or else ftw()'s */
	int flags;
	FTS *walk;
	int home;   /* for FTW_CHDIR: the caller's working directory */
	void *seen; /* a tsearch() tree of the directories so far, if links are followed */
};

struct identity {
	dev_t device;
	ino_t inode;
};

static int compare_identities(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct identity));
}

static bool was_seen(struct visit *visit, const struct stat *status)
{
	struct identity *identity = malloc(sizeof(*identity)), **found = NULL;

	if (identity) {
		*identity = (struct identity){ status->st_dev, status->st_ino };
		found = tsearch(identity, &visit->seen, compare_identities);
	}
	if (found && *found == identity)
		return false;
	free(identity);
	return found;
}

/* fts_number marks a directory that is not to be reported on the way back. */
static void leave_out(struct visit *visit, FTSENT *entry)
{
	fts_set(visit->walk, entry, FTS_SKIP);
	entry->fts_number = 1;
}

static int type_of_directory(struct visit *visit, FTSENT *entry)
{
	if (!(visit->flags & FTW_PHYS) && was_seen(visit, entry->fts_statp)) {
		leave_out(visit, entry);
		return SILENT;
	}
	if (!fts_children(visit->walk, 0) && errno) {
		leave_out(visit, entry);
		return FTW_DNR;
	}
	return visit->flags & FTW_DEPTH ? SILENT : FTW_D;
}

static int type_of(struct visit *visit, FTSENT *entry)
{
	if (visit->flags & FTW_MOUNT && entry->fts_info != FTS_NS &&
	    entry->fts_statp->st_dev != visit->walk->fts_dev)
		return SILENT;
	switch (entry->fts_info) {
	case FTS_D:
		return type_of_directory(visit, entry);
	case FTS_DP:
		return visit->flags & FTW_DEPTH && !entry->fts_number ? FTW_DP : SILENT;
	case FTS_DC:
	case FTS_DNR:
		return SILENT;
	case FTS_NS:
		return FTW_NS;
	case FTS_SL:
		return FTW_SL;
	case FTS_SLNONE:
		return visit->report ? FTW_SLN : FTW_NS;
	default:
		return FTW_F;
	}
}

static int report(const struct visit *visit, const FTSENT *entry, int type)
{
	const char *path = entry->fts_path;
	struct FTW position = { entry->fts_pathlen - entry->fts_namelen, entry->fts_level };

	if (!visit->report)
		return visit->report_plainly(path, entry->fts_statp, type);
	if (!(visit->flags & FTW_CHDIR))
		return visit->report(path, entry->fts_statp, type, &position);

	/* As in glibc, a directory's last report comes from inside it. */
	char *directory = strndup(path, type == FTW_DP ? entry->fts_pathlen : position.base);
	int result = -1;

	if (directory && (!*directory || !chdir(directory)))
		result = visit->report(path, entry->fts_statp, type, &position);
	free(directory);
	return fchdir(visit->home) ? -1 : result;
}

static int visit_all(struct visit *visit)
{
	for (FTSENT *entry; (entry = fts_read(visit->walk));) {
		int type = type_of(visit, entry);
		int result = type == SILENT ? 0 : report(visit, entry, type);
		bool skips = visit->flags & FTW_ACTIONRETVAL &&
			     (result == FTW_SKIP_SUBTREE || result == FTW_SKIP_SIBLINGS);

		if (result && !skips)
			return result;
		if (skips)
			leave_out(visit, entry);
		while (result == FTW_SKIP_SIBLINGS && (entry = entry->fts_link))
			leave_out(visit, entry);
	}
	return 0;
}

static int visit_from(const char *path, struct visit *visit)
{
	int options = (visit->flags & FTW_PHYS ? FTS_PHYSICAL : FTS_LOGICAL) |
		      (visit->flags & FTW_MOUNT ? FTS_XDEV : 0);
	size_t length = strlen(path);
	int result = -1;

	while (length > 1 && path[length - 1] == '/')
		length--;

	char *roots[] = { strndup(path, length), NULL };

	visit->home = visit->flags & FTW_CHDIR ? sys_open(".", O_PATH) : -1;
	visit->walk = *roots ? fts_open(roots, options, NULL) : NULL;
	if (visit->walk) {
		result = visit_all(visit);
		fts_close(visit->walk);
	}
	tdestroy(visit->seen, free);
	fd_close(visit->home);
	free(*roots);
	return result;
}

#define FTW_HOOKS(suffix)                                                                         \
	EXPORT int ftw##suffix(const char *path, __ftw##suffix##_func_t function, int fds)        \
	{                                                                                         \
		if (!walk_meets_tree(path))                                                       \
			return NEXT(ftw##suffix)(path, function, fds);                            \
		return visit_from(path, &(struct visit){ .report_plainly = (void *)function });   \
	}                                                                                         \
	EXPORT int nftw##suffix(const char *path, __nftw##suffix##_func_t function, int fds,      \
				int flags)                                                        \
	{                                                                                         \
		if (!walk_meets_tree(path))                                                       \
			return NEXT(nftw##suffix)(path, function, fds, flags);                    \
		return visit_from(path,                                                           \
				  &(struct visit){ .report = (void *)function, .flags = flags }); \
	}

/* clang-format off */
FTW_HOOKS()
FTW_HOOKS(64)
