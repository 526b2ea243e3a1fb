/* The hooks that lead the device's paths to where its files really are. */
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "client/files.h"
#include "devfs/rdma_cm.h"
#include "devfs/umad.h"
#include "host/sysfs.h"
#include "shim/next.h"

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
ssize_t __readlink_chk(const char *path, char *buffer, size_t size, size_t room);
char *__realpath_chk(const char *path, char *resolved, size_t room);

static bool is_node(const char *path)
{
	return unlikely(sysfs_covers(path)) &&
	       (!strcmp(path, RDMA_CM_PATH) || umad_device_of(path) >= 0);
}

static int open_node(const char *path, int flags)
{
	return umad_device_of(path) >= 0 ? umad_open(umad_device_of(path), flags)
					 : rdma_cm_open(flags);
}

/* The buffer lasts to the end of the hook. */
#define REAL(path)                                                                            \
	(unlikely(sysfs_covers(path)) ? files_locate(path, __builtin_alloca(FILES_PATH_SIZE)) \
				      : (path))

#define HOOK(type, name, parameters, ...)       \
	EXPORT type name parameters             \
	{                                       \
		path = REAL(path);              \
		return NEXT(name)(__VA_ARGS__); \
	}

/* `mode` is there only if the flags call for it. */
#define OPEN_HOOK(name, parameters, ...)                                          \
	EXPORT int name parameters                                                \
	{                                                                         \
		va_list rest;                                                     \
		va_start(rest, flags);                                            \
		mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE \
				      ? va_arg(rest, mode_t)                      \
				      : 0;                                        \
		va_end(rest);                                                     \
		if (is_node(path))                                                \
			return open_node(path, flags);                            \
		path = REAL(path);                                                \
		return NEXT(name)(__VA_ARGS__, mode);                             \
	}

#define FORTIFIED_OPEN_HOOK(name, parameters, ...)     \
	EXPORT int name parameters                     \
	{                                              \
		if (is_node(path))                     \
			return open_node(path, flags); \
		path = REAL(path);                     \
		return NEXT(name)(__VA_ARGS__);        \
	}

#define REALPATH_HOOK(name, parameters, ...)                    \
	EXPORT char *name parameters                            \
	{                                                       \
		const char *real = REAL(path);                  \
		char *result = NEXT(name)(real, ##__VA_ARGS__); \
		if (result && real != path)                     \
			files_disguise(result);                 \
		return result;                                  \
	}

#define GLOB_HOOK(name, type)                                                                     \
	EXPORT int name(const char *pattern, int flags, int (*on_error)(const char *, int),       \
			type *found)                                                              \
	{                                                                                         \
		const char *real = REAL(pattern);                                                 \
		int result = NEXT(name)(real, flags, on_error, found);                            \
		for (size_t i = 0; !result && real != pattern && i < found->gl_pathc; i++)        \
			files_disguise(                                                           \
				found->gl_pathv[(flags & GLOB_DOOFFS ? found->gl_offs : 0) + i]); \
		return result;                                                                    \
	}

#define SCANDIR_HOOK(name, entry)                                                          \
	HOOK(int, name,                                                                    \
	     (const char *path, struct entry ***list, int (*filter)(const struct entry *), \
	      int (*order)(const struct entry **, const struct entry **)),                 \
	     path, list, filter, order)

/* clang-format off */
OPEN_HOOK(open, (const char *path, int flags, ...), path, flags)
OPEN_HOOK(open64, (const char *path, int flags, ...), path, flags)
OPEN_HOOK(openat, (int dir, const char *path, int flags, ...), dir, path, flags)
OPEN_HOOK(openat64, (int dir, const char *path, int flags, ...), dir, path, flags)
FORTIFIED_OPEN_HOOK(__open_2, (const char *path, int flags), path, flags)
FORTIFIED_OPEN_HOOK(__open64_2, (const char *path, int flags), path, flags)
FORTIFIED_OPEN_HOOK(__openat_2, (int dir, const char *path, int flags), dir, path, flags)
FORTIFIED_OPEN_HOOK(__openat64_2, (int dir, const char *path, int flags), dir, path, flags)
HOOK(FILE *, fopen, (const char *path, const char *mode), path, mode)
HOOK(FILE *, fopen64, (const char *path, const char *mode), path, mode)

HOOK(int, stat, (const char *path, struct stat *result), path, result)
HOOK(int, stat64, (const char *path, struct stat64 *result), path, result)
HOOK(int, lstat, (const char *path, struct stat *result), path, result)
HOOK(int, lstat64, (const char *path, struct stat64 *result), path, result)
HOOK(int, fstatat, (int dir, const char *path, struct stat *result, int flags),
     dir, path, result, flags)
HOOK(int, fstatat64, (int dir, const char *path, struct stat64 *result, int flags),
     dir, path, result, flags)
HOOK(int, statx, (int dir, const char *path, int flags, unsigned int mask, struct statx *result),
     dir, path, flags, mask, result)
HOOK(int, __xstat, (int v, const char *path, struct stat *result), v, path, result)
HOOK(int, __xstat64, (int v, const char *path, struct stat64 *result), v, path, result)
HOOK(int, __lxstat, (int v, const char *path, struct stat *result), v, path, result)
HOOK(int, __lxstat64, (int v, const char *path, struct stat64 *result), v, path, result)
HOOK(int, __fxstatat, (int v, int dir, const char *path, struct stat *result, int flags),
     v, dir, path, result, flags)
HOOK(int, __fxstatat64, (int v, int dir, const char *path, struct stat64 *result, int flags),
     v, dir, path, result, flags)
HOOK(int, access, (const char *path, int mode), path, mode)
HOOK(int, eaccess, (const char *path, int mode), path, mode)
HOOK(int, euidaccess, (const char *path, int mode), path, mode)
HOOK(int, faccessat, (int dir, const char *path, int mode, int flags), dir, path, mode, flags)
HOOK(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size),
     path, name, value, size)
HOOK(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size),
     path, name, value, size)

HOOK(ssize_t, readlink, (const char *path, char *text, size_t size), path, text, size)
HOOK(ssize_t, readlinkat, (int dir, const char *path, char *text, size_t size),
     dir, path, text, size)
HOOK(ssize_t, __readlink_chk, (const char *path, char *text, size_t size, size_t room),
     path, text, size, room)
REALPATH_HOOK(realpath, (const char *path, char *resolved), resolved)
REALPATH_HOOK(__realpath_chk, (const char *path, char *resolved, size_t room), resolved, room)
REALPATH_HOOK(canonicalize_file_name, (const char *path))

HOOK(DIR *, opendir, (const char *path), path)
HOOK(int, chdir, (const char *path), path)
SCANDIR_HOOK(scandir, dirent)
SCANDIR_HOOK(scandir64, dirent64)
GLOB_HOOK(glob, glob_t)
GLOB_HOOK(glob64, glob64_t)
