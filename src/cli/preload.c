/* Makes a link to the library if LD_PRELOAD cannot carry the library's own path. */
#include "cli/preload.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The loader splits LD_PRELOAD at the first two, and expands $ORIGIN and the like. */
#define SPECIAL " :$"

static bool make_own_directory(const char *path)
{
	struct stat status;

	mkdir(path, 0755);
	return !lstat(path, &status) && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
	       !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Each installation has one link, which stays: programs may start from the environment later. */
static bool link_in(const char *base, const char *below, const char *library, char path[PATH_MAX])
{
	char target[PATH_MAX];
	uint64_t hash = 0;

	if (!base || *base != '/' || strpbrk(base, SPECIAL) || strlen(base) > PATH_MAX / 2)
		return false;
	for (const char *at = library; *at; at++) {
		hash ^= (uint8_t)*at;
		hash = next_random(&hash);
	}

	int length = snprintf(path, PATH_MAX, "%s%s", base, below);

	mkdir(path, 0700);
	length += snprintf(path + length, PATH_MAX - length, "/urnic-links-%u", geteuid());
	if (!make_own_directory(path))
		return false;
	snprintf(path + length, PATH_MAX - length, "/liburnic-%016" PRIx64 ".so", hash);
	if (symlink(library, path) && errno != EEXIST)
		return false;
	return realpath(path, target) && !strcmp(target, library);
}

bool preload_path(const char *library, char path[PATH_MAX])
{
	if (!strpbrk(library, SPECIAL))
		return snprintf(path, PATH_MAX, "%s", library) < PATH_MAX;
	/* The cache is best: it lasts, and the hosts of a cluster often share it. */
	return link_in(getenv("XDG_CACHE_HOME"), "", library, path) ||
	       link_in(getenv("HOME"), "/.cache", library, path) ||
	       link_in("/tmp", "", library, path) || link_in("/dev/shm", "", library, path);
}
