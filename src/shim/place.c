/* Follows a path, one component at a time, into the device's tree and out of it. */
#include "shim/place.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "client/files.h"
#include "host/gid_uses.h"
#include "host/sysfs.h"
#include "shim/symbols.h"

#define MAX_LINKS 40

/*
 * Hints, so that other programs' relative paths need no system call. Any thread may set them. A
 * child of vfork() shares them, so the working directory never goes back from MAY_BE_INSIDE.
 */
static enum {
	UNKNOWN,
	OUTSIDE,
	MAY_BE_INSIDE
} working_directory;
static bool entered; /* a descriptor may lead into the tree */
static bool dev_listed;

/* A resolution under way. place->shown has the components so far, and is empty for "/". */
struct walk {
	struct place *place;
	int how;
	bool up_to_date; /* it will read a counter, a state or an address */
	bool touched;	 /* it has been in the tree */
	char *rest;	 /* in `pending`: the components to come */
	char pending[2 * PLACE_PATH_SIZE];
	char root[FILES_ROOT_SIZE]; /* empty until needed */
};

/* These calls go past our own hooks. */
static ssize_t read_link(const char *path, char text[PLACE_PATH_SIZE])
{
	ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, path, text, PLACE_PATH_SIZE - 1);

	text[MAX(length, 0)] = '\0';
	return length;
}

static bool real_path_of(int dir, char path[PLACE_PATH_SIZE])
{
	char link[32];

	if (dir == AT_FDCWD)
		return syscall(SYS_getcwd, path, PLACE_PATH_SIZE) > 0 && *path == '/';
	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", dir);
	return read_link(link, path) > 0 && *path == '/';
}

static COLD void check_working_directory(void)
{
	char path[PLACE_PATH_SIZE];
	int saved_errno = errno;
	bool inside = real_path_of(AT_FDCWD, path) && files_disguise(path);

	store_relaxed(&working_directory, inside ? MAY_BE_INSIDE : OUTSIDE);
	errno = saved_errno;
}

static bool may_be_inside(int dir)
{
	if (dir == AT_FDCWD) {
		if (unlikely(load_relaxed(&working_directory) == UNKNOWN))
			check_working_directory();
		return load_relaxed(&working_directory) == MAY_BE_INSIDE;
	}
	if (likely(!load_relaxed(&entered)))
		return false;

	struct stat status;
	int saved_errno = errno;
	bool same_device = !fstat(dir, &status) && status.st_dev == files_device();

	errno = saved_errno;
	return same_device;
}

bool place_of_directory(int dir, char shown[PLACE_PATH_SIZE])
{
	int saved_errno = errno;
	bool inside = may_be_inside(dir) && real_path_of(dir, shown) && files_disguise(shown);

	errno = saved_errno;
	return inside;
}

void place_note_move(void)
{
	if (load_relaxed(&entered) && load_relaxed(&working_directory) == OUTSIDE)
		store_relaxed(&working_directory, UNKNOWN);
}

void place_note_dev_listed(void)
{
	store_relaxed(&dev_listed, true);
}

/* Every way in from outside has such a component. */
static bool names_a_top(const char *path)
{
	for (const char *at = path; *at; at += *at == '/') {
		const char *name = at;

		at = strchrnul(at, '/');
		for (int i = 0; i < sysfs_top_count(); i++) {
			const char *top = sysfs_tops[i].name;

			if (*name == *top && !strncmp(name, top, at - name) && !top[at - name])
				return true;
		}
	}
	return false;
}

/*
 * MPICH's mpirun hands its ranks the host's topology in a file. If mpirun runs without urnic, that
 * lacks our PCI device, and a rank crashes as it looks for it there. A rank that finds
 * the file empty reads the topology by itself.
 */
static bool is_foreign_topology(const char *path)
{
	return unlikely(sysfs_has_pci()) && strstr(path, "/hydra_hwloc_xmlfile_") &&
	       getenv("MPI_LOCALRANKID");
}

/* libfabric looks there for peer memory. Any other program, such as perf, needs the real file. */
static bool is_libfabrics_probe(const char *path)
{
	return unlikely(sysfs_has_peermem()) && !strcmp(path, "/proc/kallsyms") &&
	       library_is_loaded("libfabric.so");
}

bool place_is_candidate(int dir, const char *path)
{
	/* libc's headers rule NULL out, so the compiler would drop the test. Programs do pass it.
	 */
	__asm__("" : "+r"(path));
	return path && *path &&
	       (names_a_top(path) || (*path != '/' && may_be_inside(dir)) ||
		is_foreign_topology(path) || is_libfabrics_probe(path));
}

/* Sets place->real to where place->shown is, with `tail` added. */
static bool locate(struct walk *walk, const char *tail)
{
	struct place *place = walk->place;
	bool covered = sysfs_covers(place->shown);

	if (covered && !*walk->root && !files_root(walk->root, walk->up_to_date))
		return false;
	walk->touched |= covered;
	return snprintf(place->real, PLACE_PATH_SIZE, "%s%s%s", covered ? walk->root : "",
			place->shown, *place->shown || *tail ? tail : "/") < PLACE_PATH_SIZE;
}

static bool stand_in(struct walk *walk, const char *other)
{
	snprintf(walk->place->real, PLACE_PATH_SIZE, "%s", other);
	walk->place->stand_in = walk->touched = true;
	return true;
}

static bool only_glances_at_dev(const struct walk *walk)
{
	return !(walk->how & PLACE_OPEN) && load_relaxed(&dev_listed) && !files_device() &&
	       !strcmp(walk->place->shown, SYSFS_NODES) && !walk->rest[strspn(walk->rest, "/")];
}

static bool is_directory(struct walk *walk)
{
	return !*walk->place->shown || sysfs_is_above(walk->place->shown) ||
	       (locate(walk, "/.") && !syscall(SYS_faccessat, AT_FDCWD, walk->place->real, F_OK));
}

static void drop_last(char *path)
{
	*(strrchr(path, '/') ?: path) = '\0';
}

/* Puts a link's target in the place of its name. */
static bool follow(struct walk *walk, const char *target)
{
	size_t length = strlen(target), left = strlen(walk->rest) + 1;

	if (length + left > sizeof(walk->pending))
		return false;
	memmove(walk->pending + length, walk->rest, left);
	walk->rest = memcpy(walk->pending, target, length);
	if (*target == '/')
		*walk->place->shown = '\0';
	drop_last(walk->place->shown);
	return true;
}

/* Takes each component in turn. At one that is wrong it stops, and the kernel will say why. */
static bool walk_on(struct walk *walk)
{
	char *shown = walk->place->shown, target[PLACE_PATH_SIZE];

	for (int links = 0; *walk->rest;) {
		char *name = walk->rest + strspn(walk->rest, "/");
		size_t length = strcspn(name, "/"), used = strlen(shown);

		/* A final slash, "." or "..". */
		if (length <= 2 && strspn(name, ".") == length) {
			if (!is_directory(walk))
				break;
			if (length == 2)
				drop_last(shown);
			walk->rest = name + length;
			continue;
		}
		if (used + 1 + length >= PLACE_PATH_SIZE)
			return false;
		snprintf(shown + used, PLACE_PATH_SIZE - used, "/%.*s", (int)length, name);
		walk->rest = name + length;
		if (sysfs_is_above(shown))
			continue;
		if (only_glances_at_dev(walk))
			return stand_in(walk, "/dev");
		if (!locate(walk, ""))
			return false;
		if (read_link(walk->place->real, target) < 0) {
			if (errno != EINVAL)
				break;
		} else if (!*walk->rest && sysfs_node_number(shown)) {
			walk->place->node = sysfs_node_number(shown);
			return stand_in(walk, "/dev/null");
		} else if (*walk->rest || walk->how & PLACE_FOLLOW) {
			if (++links > MAX_LINKS || !follow(walk, target))
				return false;
		}
	}
	return locate(walk, walk->rest);
}

/* Sets the walk at the path's start. Returns false if it cannot lead into the tree. */
static bool begin(struct walk *walk, int dir, const char *path)
{
	char *base = walk->place->shown, *whole = walk->pending;

	if (*path != '/') {
		walk->touched = place_of_directory(dir, base);
		if (!walk->touched && !(names_a_top(path) && real_path_of(dir, base)))
			return false;
	}
	if (*path == '/' || !base[1])
		*base = '\0';
	if (snprintf(whole, sizeof(walk->pending), "%s/%s", base, path) >=
	    (int)sizeof(walk->pending))
		return false;
	walk->rest = whole + strlen(base);
	walk->up_to_date =
		walk->how & PLACE_OPEN &&
		(strstr(whole, "counters") || strstr(whole, "state") || strstr(whole, "/gid") ||
		 strstr(whole, "lid") || strstr(whole, "/pkeys") || strstr(whole, "/cap_mask"));

	/* A program that walks /dev/shm comes in by the real path, and ".." must lead back there.
	 */
	if (*path != '/' && files_disguise(whole)) {
		store_relaxed(&entered, false);
		return false;
	}

	const char *first = whole + strspn(whole, "/.");

	if (strncmp(first, "sys/", 4) != 0 && strncmp(first, "dev/", 4) != 0 &&
	    !strstr(whole, ".."))
		return false;
	return strstr(whole, "/sys/") || strstr(whole, "/dev/");
}

/* An empty slot of the GID table has attributes that can be opened, but a read gives EINVAL. */
static void open_gid_file(struct walk *walk)
{
	struct stat file;

	gid_slot_note_read(-1);
	/* A namespace is such a file too. */
	if (strstr(walk->place->shown, "/gid_attrs/") &&
	    !syscall(SYS_newfstatat, AT_FDCWD, walk->place->real, &file, 0) &&
	    S_ISREG(file.st_mode) && !file.st_size)
		stand_in(walk, "/proc/thread-self/ns/mnt");
}

COLD struct place *place_resolve(struct place *place, int dir, const char *path, int how)
{
	struct walk walk = { .place = place, .how = how };
	int saved_errno = errno;

	place->node = 0;
	place->stand_in = false;

	if (is_foreign_topology(path)) {
		*place = (struct place){ "/dev/null", "/dev/null" };
		return place;
	}

	if (is_libfabrics_probe(path))
		path = SYSFS_PEERMEM_SYMBOLS;

	bool ours = begin(&walk, dir, path) && walk_on(&walk) && walk.touched;

	if (ours && how & PLACE_OPEN && strstr(place->shown, "/ports/1/gid"))
		open_gid_file(&walk);
	errno = saved_errno;
	if (!ours)
		return NULL;
	if (!*place->shown)
		snprintf(place->shown, PLACE_PATH_SIZE, "/");
	if (how & PLACE_OPEN)
		store_relaxed(&entered, true);
	return place;
}
