/* Each way in which libc reaches the device's files. */
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "verbs/rig.h"

#define DEVICE "/sys/class/infiniband/urnic0"
#define FUNCTION "/sys/devices/virtual/urnic/function0"

static const char *text_at(int dir, const char *path)
{
	static char text[64];
	int fd = openat(dir, path, O_RDONLY);
	ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text));

	if (length <= 0)
		return strerror(errno);
	text[length - 1] = '\0';
	close(fd);
	return text;
}

static bool same_file(int dir, const char *path, const char *other)
{
	struct stat first, second;

	return !fstatat(dir, path, &first, 0) && !stat(other, &second) &&
	       first.st_ino == second.st_ino && first.st_dev == second.st_dev;
}

TEST(any_spelling_of_a_path_leads_there)
{
	static const char *const ways[][2] = {
		{ "/", "sys/class/infiniband/urnic0/node_type" },
		{ "/sys/class", "./infiniband//urnic0/./node_type" },
		{ "/sys/class/misc", "../infiniband/urnic0/node_type" },
		{ "/usr", "../sys/class/infiniband/urnic0/node_type" },
		{ "/usr", "//sys//class/../class/infiniband/urnic0/ports/../node_type" },
		{ "/dev/infiniband", "../../sys/class/infiniband/urnic0/node_type" },
		{ "/sys/class/misc/rdma_cm", "device/infiniband/urnic0/node_type" },
		{ DEVICE, "node_type" },
	};

	for (size_t i = 0; i < COUNT(ways); i++) {
		assert_string_equal(text_at(open(ways[i][0], O_PATH), ways[i][1]), "1: CA");
		assert_ok(chdir(ways[i][0]));
		assert_string_equal(text_at(AT_FDCWD, ways[i][1]), "1: CA");
	}
	assert_ok(chdir("/"));
}

TEST(a_wrong_path_fails_as_in_the_kernel)
{
	struct stat status;

	assert_fails(stat(DEVICE "/node_type/", &status), ENOTDIR);
	assert_fails(stat(DEVICE "/node_type/../ports", &status), ENOTDIR);
	assert_fails(stat("/dev/infiniband/uverbs0/", &status), ENOTDIR);
	assert_fails(stat("/sys/class/absent/../infiniband", &status), ENOENT);
	assert_fails(stat("/dev/infiniband/uverbs7", &status), ENOENT);
	assert_fails(stat("/sys/class/infiniband_other", &status), ENOENT);
	assert_fails(open(DEVICE, O_RDONLY | O_NOFOLLOW), ELOOP);
}

/* Rust probes for statx() with NULL. UndefinedBehaviorSanitizer would stop at that. */
#ifndef URNIC_SANITIZED
TEST(no_path_at_all_is_a_fault)
{
	const char *volatile nothing = NULL;

	/* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker) */
	assert_fails(access(nothing, F_OK), EFAULT);
}
#endif

TEST(dots_and_links_lead_out_again)
{
	char path[PATH_MAX];

	assert_true(same_file(AT_FDCWD, "/dev/infiniband/../zero", "/dev/zero"));
	assert_true(same_file(open("/sys/class/infiniband", O_RDONLY), "..", "/sys/class"));
	assert_true(same_file(AT_FDCWD, "/sys/class/misc/rdma_cm/subsystem", "/sys/class/misc"));
	assert_ok(chdir(DEVICE "/device"));
	assert_string_equal(getcwd(path, sizeof(FUNCTION)), FUNCTION);
	assert_fails(getcwd(path, sizeof(FUNCTION) - 1), ERANGE);
	assert_string_equal(realpath("infiniband", path), FUNCTION "/infiniband");
	assert_ok(chdir("../.."));
	assert_string_equal(getcwd(path, sizeof(path)), "/sys/devices/virtual");
	assert_ok(chdir("/"));
}

TEST(a_counter_is_fresh_by_a_relative_path)
{
	int dir = open(DEVICE "/ports/1/hw_counters", O_RDONLY);
	long before = strtol(text_at(dir, "rx_write_requests"), NULL, 10);

	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	assert_int_equal(strtol(text_at(dir, "rx_write_requests"), NULL, 10), before + 1);
}

TEST(each_node_is_the_character_device_that_sysfs_names)
{
	static const char *const nodes[][2] = {
		{ "uverbs0", "/sys/class/infiniband_verbs/uverbs0/dev" },
		{ "umad0", "/sys/class/infiniband_mad/umad0/dev" },
		{ "rdma_cm", "/sys/class/misc/rdma_cm/dev" },
	};
	int dir = open("/dev/infiniband", O_RDONLY);
	char text[PATH_MAX];
	struct stat status;

	for (size_t i = 0; i < COUNT(nodes); i++) {
		assert_ok(fstatat(dir, nodes[i][0], &status, AT_SYMLINK_NOFOLLOW));
		assert_true(S_ISCHR(status.st_mode));
		snprintf(text, sizeof(text), "%u:%u", major(status.st_rdev), minor(status.st_rdev));
		assert_string_equal(text, text_at(AT_FDCWD, nodes[i][1]));
		assert_fails(readlinkat(dir, nodes[i][0], text, sizeof(text)), EINVAL);
	}
	assert_string_equal(realpath("/dev//infiniband/umad0", text), "/dev/infiniband/umad0");

	/* Unlike /dev/null, the connection manager refuses nonsense. */
	int fd = openat(dir, "rdma_cm", O_RDWR);

	assert_fails(write(fd, "?", 1), EINVAL);
	close(fd);
}

TEST(the_other_calls_on_a_path_answer)
{
	struct statfs ours, hosts;
	struct statvfs plain;
	char text[256];

	assert_ok(statfs(DEVICE, &ours) | statfs("/sys", &hosts) | statvfs(DEVICE, &plain));
	assert_int_equal(ours.f_type, hosts.f_type);
	assert_fails(statfs(DEVICE "/absent", &ours), ENOENT);
	assert_true(listxattr(DEVICE, NULL, 0) >= 0 && llistxattr(DEVICE, NULL, 0) >= 0);
	assert_int_equal(pathconf(DEVICE, _PC_NAME_MAX), NAME_MAX);

	FILE *file = freopen(DEVICE "/parent", "r", fopen("/dev/null", "r"));

	assert_int_equal(fscanf(file, "%255s", text), 1);
	assert_string_equal(text, text_at(AT_FDCWD, DEVICE "/ports/1/gid_attrs/ndevs/0"));
	fclose(file);
}

/* Reads a stream to its end. Returns the type of the one entry with that name. */
static int type_in(DIR *stream, const char *name)
{
	int type = -1;

	for (const struct dirent *entry; (entry = readdir(stream));)
		if (!strcmp(entry->d_name, name)) {
			assert_int_equal(type, -1);
			type = entry->d_type;
		}
	return type;
}

TEST(each_listing_has_our_entries_once)
{
	static const struct {
		const char *directory, *name;
		int type;
	} entries[] = {
		{ "/dev", "infiniband", DT_DIR },
		{ "/dev/", "null", DT_CHR },
		{ "/dev/infiniband", "uverbs0", DT_CHR },
		{ "/sys/class/.", "infiniband", DT_DIR },
		{ "/sys/class", "infiniband_mad", DT_DIR },
		{ "/sys/class/misc", "rdma_cm", DT_LNK },
		{ "/sys/devices/virtual", "urnic", DT_DIR },
		{ "/sys", "infiniband", -1 },
	};

	for (size_t i = 0; i < COUNT(entries); i++) {
		DIR *by_name = opendir(entries[i].directory);
		DIR *by_fd = fdopendir(open(entries[i].directory, O_RDONLY));

		assert_int_equal(type_in(by_name, entries[i].name), entries[i].type);
		assert_int_equal(type_in(by_fd, entries[i].name), entries[i].type);
		rewinddir(by_name);
		assert_int_equal(type_in(by_name, entries[i].name), entries[i].type);
		assert_ok(closedir(by_name) | closedir(by_fd));
	}
}

TEST(a_position_among_our_entries_can_be_sought)
{
	DIR *stream = opendir("/sys/class");

	while (strcmp(readdir(stream)->d_name, "infiniband") != 0)
		;

	long position = telldir(stream);

	rewinddir(stream);
	seekdir(stream, position);
	assert_string_equal(readdir(stream)->d_name, "infiniband_verbs");
	closedir(stream);
}

static int is_ours(const struct dirent *entry)
{
	return !strncmp(entry->d_name, "infiniband", 10);
}

TEST(scandir_and_glob_see_them)
{
	struct dirent **list;
	glob_t found;
	int count = scandirat(open("/sys", O_RDONLY), "class", &list, is_ours, alphasort);

	assert_int_equal(count, 3);
	assert_string_equal(list[1]->d_name, "infiniband_mad");
	while (count)
		free(list[--count]);
	free(list);
	assert_ok(glob("/sys/cl*/infini*/u*0", GLOB_MARK, NULL, &found));
	assert_int_equal(found.gl_pathc, 3);
	assert_string_equal(found.gl_pathv[2], "/sys/class/infiniband_verbs/uverbs0/");
	globfree(&found);
}

/* The walks below write what they meet here, without the root. */
static FILE *diary;
static size_t root_length;

static int note(const char *path, const struct stat *status, int type, struct FTW *position)
{
	const char *name = path + position->base;

	fprintf(diary, "%s %s %d %d %o %d\n", path + root_length, name, type, position->level,
		status->st_mode, !access(name, F_OK));
	if (!strcmp(name, "gids"))
		return FTW_SKIP_SUBTREE;
	return strcmp(name, "lid") ? FTW_CONTINUE : FTW_SKIP_SIBLINGS;
}

static void by_nftw(const char *root, int flags)
{
	fprintf(diary, "result %d", nftw(root, note, 8, flags));
}

static int by_name(const FTSENT **first, const FTSENT **second)
{
	return strcmp((*first)->fts_name, (*second)->fts_name);
}

static void by_fts(const char *root, int options)
{
	FTS *walk = fts_open((char *[]){ (char *)root, NULL }, options, by_name);

	for (FTSENT *entry; (entry = fts_read(walk));) {
		fprintf(diary, "%s %s %d %d\n", entry->fts_path + root_length, entry->fts_name,
			entry->fts_info, entry->fts_level);
		if (!strcmp(entry->fts_name, "net") || !strcmp(entry->fts_name, "subsystem"))
			fts_set(walk, entry, FTS_SKIP);
		else if (!strcmp(entry->fts_name, "device") && entry->fts_info == FTS_SL)
			fts_set(walk, entry, FTS_FOLLOW);
		else if (!strcmp(entry->fts_name, "ports") && entry->fts_info == FTS_D)
			fprintf(diary, "first %s\n", fts_children(walk, 0)->fts_name);
	}
	fprintf(diary, "errno %d", errno);
	assert_ok(fts_close(walk));
}

static char *record(void (*walk)(const char *, int), const char *root, int flags)
{
	static char *text;
	size_t size;

	diary = open_memstream(&text, &size);
	root_length = strlen(root);
	walk(root, flags);
	fclose(diary);
	return text;
}

/* libc does the walk itself if it starts from the real path. */
static void agrees_with_libc(void (*walk)(const char *, int), const char *root, int flags)
{
	char link[32], real[PATH_MAX] = "";

	snprintf(link, sizeof(link), "/proc/self/fd/%d", open(root, O_RDONLY));
	assert_true(readlink(link, real, sizeof(real) - 1) > (ssize_t)strlen(root));

	char *ours = record(walk, root, flags), *libcs = record(walk, real, flags);

	assert_true(strlen(libcs) > 30);
	assert_string_equal(ours, libcs);
	free(ours);
	free(libcs);
}

TEST(nftw_and_fts_walk_the_tree_as_libc_does)
{
	agrees_with_libc(by_nftw, FUNCTION, FTW_PHYS);
	agrees_with_libc(by_nftw, FUNCTION, FTW_PHYS | FTW_ACTIONRETVAL | FTW_CHDIR);
	agrees_with_libc(by_nftw, FUNCTION, FTW_PHYS | FTW_ACTIONRETVAL | FTW_DEPTH | FTW_CHDIR);
	agrees_with_libc(by_nftw, FUNCTION "/infiniband/urnic0/ports",
			 FTW_ACTIONRETVAL | FTW_MOUNT);
	agrees_with_libc(by_fts, FUNCTION, FTS_PHYSICAL | FTS_SEEDOT);
	agrees_with_libc(by_fts, FUNCTION, FTS_LOGICAL | FTS_XDEV);
}

TEST(nftw_and_fts_come_in_from_above)
{
	char *by_first = record(by_nftw, "/sys/class", FTW_PHYS | FTW_ACTIONRETVAL);
	char *by_second = record(by_fts, "/sys/class", FTS_PHYSICAL);

	assert_non_null(strstr(by_first, "\n/infiniband/urnic0 urnic0 4 2 "));
	assert_non_null(strstr(by_second, "\n/misc/rdma_cm rdma_cm 12 0\n"));
	assert_non_null(strstr(by_second, "\n/infiniband/urnic0 urnic0 12 1\n"));
	free(by_first);
	free(by_second);
}

TEST(nftw_and_fts_show_the_nodes_as_devices)
{
	char *by_first = record(by_nftw, "/dev/infiniband/", FTW_PHYS | FTW_ACTIONRETVAL);
	char *by_second = record(by_fts, "/dev/infiniband", FTS_PHYSICAL | FTS_NOSTAT);

	assert_non_null(strstr(by_first, "uverbs0 uverbs0 0 1 20666 "));
	assert_non_null(strstr(by_second, "\n/uverbs0 uverbs0 3 1\n"));
	free(by_first);
	free(by_second);
}
