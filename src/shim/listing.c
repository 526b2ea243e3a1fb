/*
 * The hooks that list directories. They add the tree's tops to the host's directories, and show the
 * nodes as character devices. On 64-bit systems the functions that end in 64 are the same ones.
 */
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/sysfs.h"
#include "shim/next.h"
#include "shim/place.h"

/* readdir_r() is deprecated, but programs still call it. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* telldir() gives this, less the tops that are done, once the host's entries are. */
#define PAST_THE_END (-2L)

/* An open stream whose entries we change. It belongs to whoever reads the stream. */
struct listing {
	struct listing *next; /* constant: listings are used again, and never freed */
	DIR *stream;	      /* NULL while the listing is free */
	uint32_t tops; /* a bit for each of sysfs_tops that belongs here; none for the nodes */
	int done;      /* how many of sysfs_tops have had their turn */
	struct dirent entry; /* the last one that we added */
};

static struct listing *listings;

static struct listing *listing_of(const DIR *stream)
{
	struct listing *listing = load_acquire(&listings);

	while (unlikely(listing) && load_relaxed(&listing->stream) != stream)
		listing = listing->next;
	return listing;
}

static struct listing *take_listing(DIR *stream)
{
	struct listing *listing;

	for (listing = load_acquire(&listings); listing; listing = listing->next)
		if (__sync_bool_compare_and_swap(&listing->stream, NULL, stream))
			return listing;
	listing = calloc(1, sizeof(*listing));
	if (!listing)
		return NULL;
	listing->stream = stream;
	do
		listing->next = load_relaxed(&listings);
	while (!__sync_bool_compare_and_swap(&listings, listing->next, listing));
	return listing;
}

static uint32_t tops_in(int dir)
{
	/* Remembered, so that other directories cost no further system call. 0 until then. */
	static ino_t inodes[MAX_SYSFS_TOPS];
	struct stat own, parent;
	uint32_t tops = 0;

	if (fstat(dir, &own))
		return 0;
	for (int i = 0; i < sysfs_top_count(); i++) {
		ino_t known = load_relaxed(&inodes[i]);

		if (known && known != own.st_ino)
			continue;
		if (stat(sysfs_tops[i].parent, &parent))
			parent = (struct stat){ .st_ino = PLACE_INODE };
		store_relaxed(&inodes[i], parent.st_ino);
		if (parent.st_ino == own.st_ino && parent.st_dev == own.st_dev)
			tops |= 1U << i;
	}
	return tops;
}

static NOINLINE DIR *amend(DIR *stream)
{
	char shown[PLACE_PATH_SIZE];
	int saved_errno = errno;

	if (!stream)
		return NULL;

	uint32_t tops = tops_in(dirfd(stream));
	bool nodes = place_of_directory(dirfd(stream), shown) && !strcmp(shown, SYSFS_NODES);
	struct listing *listing = tops || nodes ? take_listing(stream) : NULL;

	if (listing) {
		listing->tops = tops;
		listing->done = 0;
	}
	errno = saved_errno;
	return stream;
}

/* By its last component alone. */
static bool may_have_tops(const char *path)
{
	size_t end = strlen(path);

	while (end && path[end - 1] == '/')
		end--;

	const char *slash = memrchr(path, '/', end), *name = slash ? slash + 1 : path;
	size_t length = path + end - name;

	for (int i = 0; i < sysfs_top_count(); i++) {
		const char *parent = strrchr(sysfs_tops[i].parent, '/') + 1;

		if (!strncmp(name, parent, length) && !parent[length])
			return true;
	}
	return strspn(name, ".") == length;
}

EXPORT DIR *opendir(const char *path)
{
	const struct place *place = PLACE(AT_FDCWD, path, PLACE_OPEN | PLACE_FOLLOW);
	DIR *stream = NEXT(opendir)(place ? place->real : path);

	return stream && (place || may_have_tops(path)) ? amend(stream) : stream;
}

EXPORT DIR *fdopendir(int fd)
{
	return amend(NEXT(fdopendir)(fd));
}

EXPORT int closedir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		store_release(&listing->stream, NULL);
	return NEXT(closedir)(stream);
}

/* A host with RDMA drivers has entries of the same names, which ours hide. */
static bool is_hidden(const struct listing *listing, const char *name)
{
	for (int i = 0; i < sysfs_top_count(); i++)
		if (listing->tops & 1U << i && !strcmp(name, sysfs_tops[i].name))
			return true;
	return false;
}

static struct dirent *next_top(struct listing *listing)
{
	while (listing->done < sysfs_top_count() && !(listing->tops & 1U << listing->done))
		listing->done++;
	if (listing->done == sysfs_top_count())
		return NULL;

	const struct sysfs_top *top = &sysfs_tops[listing->done++];

	listing->entry = (struct dirent){ .d_ino = PLACE_INODE,
					  .d_off = PAST_THE_END - listing->done,
					  .d_reclen = sizeof(struct dirent),
					  .d_type = top->is_link ? DT_LNK : DT_DIR };
	snprintf(listing->entry.d_name, sizeof(listing->entry.d_name), "%s", top->name);
	if (!strcmp(top->parent, "/dev"))
		place_note_dev_listed();
	return &listing->entry;
}

static struct dirent *next_entry(struct listing *listing)
{
	struct dirent *entry = NULL;
	int saved_errno = errno;

	errno = 0;
	while (!listing->done && (entry = NEXT(readdir)(listing->stream)) &&
	       is_hidden(listing, entry->d_name))
		;
	if (!entry && errno)
		return NULL;
	errno = saved_errno;
	if (entry && !listing->tops && entry->d_type == DT_LNK)
		entry->d_type = DT_CHR;
	return entry ?: next_top(listing);
}

static size_t size_of(const struct dirent *entry)
{
	return offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1;
}

static int copy_next_entry(struct listing *listing, void *storage, void **result)
{
	int saved_errno = errno;

	errno = 0;

	const struct dirent *entry = next_entry(listing);
	int err = errno;

	*result = entry ? memcpy(storage, entry, size_of(entry)) : NULL;
	errno = saved_errno;
	return err;
}

#define READDIR_HOOKS(name, type)                                                    \
	EXPORT struct type *name(DIR *stream)                                        \
	{                                                                            \
		struct listing *listing = listing_of(stream);                        \
		return listing ? (void *)next_entry(listing) : NEXT(name)(stream);   \
	}                                                                            \
	EXPORT int name##_r(DIR *stream, struct type *storage, struct type **result) \
	{                                                                            \
		struct listing *listing = listing_of(stream);                        \
		return listing ? copy_next_entry(listing, storage, (void **)result)  \
			       : NEXT(name##_r)(stream, storage, result);            \
	}

READDIR_HOOKS(readdir, dirent)
READDIR_HOOKS(readdir64, dirent64)

EXPORT void rewinddir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->done = 0;
	NEXT(rewinddir)(stream);
}

EXPORT long telldir(DIR *stream)
{
	const struct listing *listing = listing_of(stream);

	return listing && listing->done ? PAST_THE_END - listing->done : NEXT(telldir)(stream);
}

EXPORT void seekdir(DIR *stream, long position)
{
	struct listing *listing = listing_of(stream);
	bool is_ours = position < PAST_THE_END && position >= PAST_THE_END - sysfs_top_count();

	if (listing)
		listing->done = is_ours ? (int)(PAST_THE_END - position) : 0;
	if (!listing || !is_ours)
		NEXT(seekdir)(stream, position);
}

/* Adds a copy of an entry to a list. Returns false if there is no memory. */
static bool append(struct dirent ***list, int *count, const struct dirent *entry)
{
	struct dirent **longer = reallocarray(*list, *count + 1, sizeof(*longer));
	struct dirent *copy = longer ? calloc(1, sizeof(*copy)) : NULL;

	*list = longer ?: *list;
	if (!copy)
		return false;
	memcpy(copy, entry, size_of(entry));
	copy->d_reclen = sizeof(*copy);
	longer[(*count)++] = copy;
	return true;
}

/* scandirat() on top of our hooks, which libc's own does not call. */
static int scan(int dir, const char *path, struct dirent ***result,
		int (*filter)(const struct dirent *), int (*command)(const void *, const void *))
{
	int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), count = 0;
	int saved_errno = errno;
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	struct dirent **list = NULL, *entry;

	if (!stream) {
		fd_close(fd);
		return -1;
	}
	do {
		errno = 0;
		entry = readdir(stream);
	} while (entry && ((filter && !filter(entry)) || append(&list, &count, entry)));

	int err = errno;

	closedir(stream);
	if (err) {
		while (count)
			free(list[--count]);
		free(list);
		return minus_one_with(err);
	}
	if (command && count)
		qsort(list, count, sizeof(*list), command);
	*result = list;
	errno = saved_errno;
	return count;
}

#define SCAN_PARAMETERS(type)                                                      \
	const char *path, struct type ***list, int (*filter)(const struct type *), \
		int (*command)(const struct type **, const struct type **)

#define SCAN_HOOK(name, dir, parameters, ...)                                                  \
	EXPORT int name parameters                                                             \
	{                                                                                      \
		if (place_is_candidate(dir, path) || may_have_tops(path))                      \
			return scan(dir, path, (void *)list, (void *)filter, (void *)command); \
		return NEXT(name)(__VA_ARGS__, list, filter, command);                         \
	}

/* libc's glob() can be told which functions to list with. */
#define GLOB_HOOK(name, type, suffix)                                                       \
	EXPORT int name(const char *pattern, int flags, int (*on_error)(const char *, int), \
			type *found)                                                        \
	{                                                                                   \
		if (flags & GLOB_ALTDIRFUNC)                                                \
			return NEXT(name)(pattern, flags, on_error, found);                 \
		found->gl_opendir = (void *)opendir;                                        \
		found->gl_readdir = (void *)readdir##suffix;                                \
		found->gl_closedir = (void *)closedir;                                      \
		found->gl_stat = stat##suffix;                                              \
		found->gl_lstat = lstat##suffix;                                            \
		int result = NEXT(name)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found); \
		found->gl_flags &= ~GLOB_ALTDIRFUNC;                                        \
		return result;                                                              \
	}

/* clang-format off */
SCAN_HOOK(scandir, AT_FDCWD, (SCAN_PARAMETERS(dirent)), path)
SCAN_HOOK(scandir64, AT_FDCWD, (SCAN_PARAMETERS(dirent64)), path)
SCAN_HOOK(scandirat, dir, (int dir, SCAN_PARAMETERS(dirent)), dir, path)
SCAN_HOOK(scandirat64, dir, (int dir, SCAN_PARAMETERS(dirent64)), dir, path)
GLOB_HOOK(glob, glob_t, )
GLOB_HOOK(glob64, glob64_t, 64)
