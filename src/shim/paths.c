/* The hooks that lead the device's paths to where its files really are. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/log.h"
#include "devfs/rdma_cm.h"
#include "devfs/umad.h"
#include "host/sysfs.h"
#include "shim/next.h"
#include "shim/place.h"

/* What fortified programs, and those built against older glibc, call. */
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
int __openat_2(int dir, const char *path, int flags);
int __openat64_2(int dir, const char *path, int flags);
int __xstat(int version, const char *path, struct stat *result);
int __xstat64(int version, const char *path, struct stat64 *result);
int __lxstat(int version, const char *path, struct stat *result);
int __lxstat64(int version, const char *path, struct stat64 *result);
int __fxstatat(int version, int dir, const char *path, struct stat *result, int flags);
int __fxstatat64(int version, int dir, const char *path, struct stat64 *result, int flags);
ssize_t __readlink_chk(const char *path, char *buffer, size_t size, size_t capacity);
ssize_t __readlinkat_chk(int dir, const char *path, char *buffer, size_t size, size_t capacity);
char *__getcwd_chk(char *buffer, size_t size, size_t capacity);
char *__realpath_chk(const char *path, char *resolved, size_t capacity);

/* Short names for the tables of hooks below. */
#define CWD AT_FDCWD
#define ASK PLACE_FOLLOW
#define ASK_LINK 0
#define ASK_BY(flags) ((flags)&AT_SYMLINK_NOFOLLOW ? ASK_LINK : ASK)
#define OPEN (PLACE_OPEN | PLACE_FOLLOW)

/* Declares `place`, and points `path` to the real file. */
#define REDIRECT(dir, how)                                 \
	const struct place *place = PLACE(dir, path, how); \
	if (place)                                         \
	path = place->real

#define HOOK(type, name, dir, how, parameters, ...) \
	EXPORT type name parameters                 \
	{                                           \
		REDIRECT(dir, how);                 \
		return NEXT(name)(__VA_ARGS__);     \
	}

/* Whether we answer for a node's descriptors. The others are /dev/null. */
static bool is_served(const char *path)
{
	return !strcmp(path, RDMA_CM_PATH) || umad_is_at(path);
}

static int open_node(const char *path, int flags)
{
	if (flags & O_DIRECTORY)
		return minus_one_with(ENOTDIR);
	return umad_is_at(path) ? umad_open(path, flags) : rdma_cm_open(flags);
}

/* By its plain path a node opens without the tree, which a full disk may have prevented. */
#define OPEN_BODY(name, dir, ...)                             \
	if (likely(!place_is_candidate(dir, path)))           \
		return NEXT(name)(__VA_ARGS__);               \
	if (is_served(path))                                  \
		return open_node(path, flags);                \
	REDIRECT(dir, flags &O_NOFOLLOW ? PLACE_OPEN : OPEN); \
	if (place && place->node && is_served(place->shown))  \
		return open_node(place->shown, flags);        \
	return NEXT(name)(__VA_ARGS__)

/* `mode` is there only if the flags call for it. */
#define OPEN_HOOK(name, dir, parameters, ...)                                     \
	EXPORT int name parameters                                                \
	{                                                                         \
		va_list rest;                                                     \
		va_start(rest, flags);                                            \
		mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE \
				      ? va_arg(rest, mode_t)                      \
				      : 0;                                        \
		va_end(rest);                                                     \
		OPEN_BODY(name, dir, __VA_ARGS__, mode);                          \
	}

#define FORTIFIED_OPEN_HOOK(name, dir, parameters, ...) \
	EXPORT int name parameters                      \
	{                                               \
		OPEN_BODY(name, dir, __VA_ARGS__);      \
	}

#define STAT_HOOK(name, dir, how, parameters, ...)                  \
	EXPORT int name parameters                                  \
	{                                                           \
		REDIRECT(dir, how);                                 \
		int failed = NEXT(name)(__VA_ARGS__);               \
		if (!failed && place && place->stand_in) {          \
			result->st_ino = PLACE_INODE + place->node; \
			result->st_rdev = place->node;              \
		}                                                   \
		return failed;                                      \
	}

EXPORT int statx(int dir, const char *path, int flags, unsigned int mask, struct statx *result)
{
	REDIRECT(dir, ASK_BY(flags));
	int failed = NEXT(statx)(dir, path, flags, mask, result);

	if (!failed && place && place->stand_in) {
		result->stx_ino = PLACE_INODE + place->node;
		result->stx_rdev_major = major(place->node);
		result->stx_rdev_minor = minor(place->node);
		result->stx_attributes = 0;
	}
	return failed;
}

/* Our files report the file system that they seem to be on. */
static const char *file_system_of(const struct place *place)
{
	const char *host = strncmp(place->shown, "/sys/", 5) ? "/dev" : "/sys";
	bool both_exist = !NEXT(access)(place->real, F_OK) && !NEXT(access)(host, F_OK);

	return sysfs_covers(place->shown) && both_exist ? host : place->real;
}

#define STATFS_HOOK(name)                                                        \
	EXPORT int name(const char *path, struct name *result)                   \
	{                                                                        \
		const struct place *place = PLACE(CWD, path, ASK);               \
		return NEXT(name)(place ? file_system_of(place) : path, result); \
	}

/* libc checks the path and finds the space, and then we put in the name that the place shows. */
static char *show_path(const struct place *place, char *result, bool allocated)
{
	if (!place || !result)
		return result;
	if (!allocated)
		return memcpy(result, place->shown, strlen(place->shown) + 1);
	free(result);
	return strdup(place->shown);
}

#define REALPATH_HOOK(name, allocated, parameters, ...)                      \
	EXPORT char *name parameters                                         \
	{                                                                    \
		REDIRECT(CWD, ASK);                                          \
		return show_path(place, NEXT(name)(__VA_ARGS__), allocated); \
	}

EXPORT int chdir(const char *path)
{
	REDIRECT(CWD, OPEN);
	int failed = NEXT(chdir)(path);

	place_note_move();
	return failed;
}

EXPORT int fchdir(int fd)
{
	int failed = NEXT(fchdir)(fd);

	place_note_move();
	return failed;
}

EXPORT char *getcwd(char *buffer, size_t size)
{
	char shown[PLACE_PATH_SIZE];

	if (likely(!place_of_directory(CWD, shown)) || (buffer && !size))
		return NEXT(getcwd)(buffer, size);

	size_t needed = strlen(shown) + 1;

	if (size && size < needed)
		return null_with(ERANGE);
	buffer = buffer ?: malloc(size ?: needed);
	return buffer ? memcpy(buffer, shown, needed) : NULL;
}

EXPORT char *__getcwd_chk(char *buffer, size_t size, size_t capacity)
{
	return size > capacity ? NEXT(__getcwd_chk)(buffer, size, capacity) : getcwd(buffer, size);
}

EXPORT char *get_current_dir_name(void)
{
	char shown[PLACE_PATH_SIZE];

	return place_of_directory(CWD, shown) ? strdup(shown) : NEXT(get_current_dir_name)();
}

/* The child opens these, and its working directory may by then be another. */
#define SPAWN_HOOK(name, parameters, ...)                                                 \
	EXPORT int name parameters                                                        \
	{                                                                                 \
		const struct place *place = *path == '/' ? PLACE(CWD, path, OPEN) : NULL; \
		path = place ? place->real : path;                                        \
		return NEXT(name)(__VA_ARGS__);                                           \
	}

/* clang-format off */
OPEN_HOOK(open, CWD, (const char *path, int flags, ...), path, flags)
OPEN_HOOK(open64, CWD, (const char *path, int flags, ...), path, flags)
OPEN_HOOK(openat, dir, (int dir, const char *path, int flags, ...), dir, path, flags)
OPEN_HOOK(openat64, dir, (int dir, const char *path, int flags, ...), dir, path, flags)
FORTIFIED_OPEN_HOOK(__open_2, CWD, (const char *path, int flags), path, flags)
FORTIFIED_OPEN_HOOK(__open64_2, CWD, (const char *path, int flags), path, flags)
FORTIFIED_OPEN_HOOK(__openat_2, dir, (int dir, const char *path, int flags), dir, path, flags)
FORTIFIED_OPEN_HOOK(__openat64_2, dir, (int dir, const char *path, int flags), dir, path, flags)
HOOK(FILE *, fopen, CWD, OPEN, (const char *path, const char *mode), path, mode)
HOOK(FILE *, fopen64, CWD, OPEN, (const char *path, const char *mode), path, mode)
HOOK(FILE *, freopen, CWD, OPEN, (const char *path, const char *mode, FILE *file), path, mode, file)
HOOK(FILE *, freopen64, CWD, OPEN, (const char *path, const char *mode, FILE *file),
     path, mode, file)
HOOK(int, inotify_add_watch, CWD, mask & IN_DONT_FOLLOW ? PLACE_OPEN : OPEN,
     (int fd, const char *path, uint32_t mask), fd, path, mask)
SPAWN_HOOK(posix_spawn_file_actions_addopen,
	   (posix_spawn_file_actions_t *actions, int fd, const char *path, int flags, mode_t mode),
	   actions, fd, path, flags, mode)
SPAWN_HOOK(posix_spawn_file_actions_addchdir_np,
	   (posix_spawn_file_actions_t *actions, const char *path), actions, path)

STAT_HOOK(stat, CWD, ASK, (const char *path, struct stat *result), path, result)
STAT_HOOK(stat64, CWD, ASK, (const char *path, struct stat64 *result), path, result)
STAT_HOOK(lstat, CWD, ASK_LINK, (const char *path, struct stat *result), path, result)
STAT_HOOK(lstat64, CWD, ASK_LINK, (const char *path, struct stat64 *result), path, result)
STAT_HOOK(fstatat, dir, ASK_BY(flags), (int dir, const char *path, struct stat *result, int flags),
	  dir, path, result, flags)
STAT_HOOK(fstatat64, dir, ASK_BY(flags),
	  (int dir, const char *path, struct stat64 *result, int flags), dir, path, result, flags)
STAT_HOOK(__xstat, CWD, ASK, (int v, const char *path, struct stat *result), v, path, result)
STAT_HOOK(__xstat64, CWD, ASK, (int v, const char *path, struct stat64 *result), v, path, result)
STAT_HOOK(__lxstat, CWD, ASK_LINK, (int v, const char *path, struct stat *result), v, path, result)
STAT_HOOK(__lxstat64, CWD, ASK_LINK, (int v, const char *path, struct stat64 *result),
	  v, path, result)
STAT_HOOK(__fxstatat, dir, ASK_BY(flags),
	  (int v, int dir, const char *path, struct stat *result, int flags),
	  v, dir, path, result, flags)
STAT_HOOK(__fxstatat64, dir, ASK_BY(flags),
	  (int v, int dir, const char *path, struct stat64 *result, int flags),
	  v, dir, path, result, flags)
STATFS_HOOK(statfs)
STATFS_HOOK(statfs64)
STATFS_HOOK(statvfs)
STATFS_HOOK(statvfs64)
HOOK(long, pathconf, CWD, ASK, (const char *path, int name), path, name)
HOOK(int, access, CWD, ASK, (const char *path, int mode), path, mode)
HOOK(int, eaccess, CWD, ASK, (const char *path, int mode), path, mode)
HOOK(int, euidaccess, CWD, ASK, (const char *path, int mode), path, mode)
HOOK(int, faccessat, dir, ASK_BY(flags), (int dir, const char *path, int mode, int flags),
     dir, path, mode, flags)
HOOK(ssize_t, getxattr, CWD, ASK, (const char *path, const char *name, void *value, size_t size),
     path, name, value, size)
HOOK(ssize_t, lgetxattr, CWD, ASK_LINK,
     (const char *path, const char *name, void *value, size_t size), path, name, value, size)
HOOK(ssize_t, listxattr, CWD, ASK, (const char *path, char *list, size_t size), path, list, size)
HOOK(ssize_t, llistxattr, CWD, ASK_LINK, (const char *path, char *list, size_t size),
     path, list, size)

HOOK(ssize_t, readlink, CWD, ASK_LINK, (const char *path, char *text, size_t size),
     path, text, size)
HOOK(ssize_t, readlinkat, dir, ASK_LINK, (int dir, const char *path, char *text, size_t size),
     dir, path, text, size)
HOOK(ssize_t, __readlink_chk, CWD, ASK_LINK,
     (const char *path, char *text, size_t size, size_t capacity), path, text, size, capacity)
HOOK(ssize_t, __readlinkat_chk, dir, ASK_LINK,
     (int dir, const char *path, char *text, size_t size, size_t capacity), dir, path, text, size, capacity)
REALPATH_HOOK(realpath, !resolved, (const char *path, char *resolved), path, resolved)
REALPATH_HOOK(__realpath_chk, !resolved, (const char *path, char *resolved, size_t capacity),
	      path, resolved, capacity)
REALPATH_HOOK(canonicalize_file_name, true, (const char *path), path)
