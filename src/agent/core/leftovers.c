/* Marks the agent's directory as in use, and removes those that no longer are. */
#include "agent/core/leftovers.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/sys.h"

#define WALK_DESCRIPTORS 16
/* Only a directory with this file is ever swept, whatever its name. */
#define MARK "/.urnic-agent-lock"

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
	(void)status;
	(void)kind;
	(void)position;
	remove(path);
	return 0;
}

void remove_tree(const char *path)
{
	nftw(path, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool is_own_directory(const char *path)
{
	struct stat status;

	return !lstat(path, &status) && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

bool leftovers_mark(const char *path)
{
	static int fd = -1;
	char draft[PATH_MAX], mark[PATH_MAX];

	snprintf(draft, sizeof(draft), "%s/draft", path);
	snprintf(mark, sizeof(mark), "%s" MARK, path);
	fd_drop(&fd);
	fd = open(draft, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	/* It gets its name only once it is locked. Without locks, the directory stays unmarked. */
	return fd >= 0 && (flock(fd, LOCK_EX | LOCK_NB) || !rename(draft, mark));
}

static void sweep(const char *path)
{
	char mark[PATH_MAX];
	struct stat status;

	snprintf(mark, sizeof(mark), "%s" MARK, path);

	int fd = is_own_directory(path) ? sys_open(mark, O_RDWR | O_NOFOLLOW | O_NONBLOCK) : -1;

	/* Without a link, the mark is that of an earlier directory with this name. */
	if (fd >= 0 && !flock(fd, LOCK_EX | LOCK_NB) && !fstat(fd, &status) && status.st_nlink)
		remove_tree(path);
	fd_close(fd);
}

void leftovers_sweep(const char *parent)
{
	char pattern[PATH_MAX];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "%s/urnic-*", parent);
	if (glob(pattern, GLOB_NOSORT, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++)
		sweep(found.gl_pathv[i]);
	globfree(&found);
}
