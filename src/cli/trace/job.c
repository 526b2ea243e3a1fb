/* Keeps the directory of the parts, and replaces the trace's file; and `urnic trace`. */
#include "cli/trace/job.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "abi/settings.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/program.h"
#include "cli/sweeper.h"
#include "cli/trace/chrome.h"
#include "cli/trace/draw.h"

/* Has the path of a trace that an earlier command of this job will write. */
#define WRITER_VARIABLE "URNIC_TRACE_WRITTEN"
#define JOB_PREFIX "job-"
#define DRAFT "draft"
/* How long the last processes may take to let go of their parts; and those of a killed job. */
#define END_PATIENCE (2 * SECOND)
#define DEATH_PATIENCE (30 * SECOND)
#define CHECK_PERIOD (20 * MILLISECOND)

static char trace[PATH_MAX], directory[PATH_MAX + sizeof(TRACE_PARTS_SUFFIX)];
/* A locked file in the directory shows other jobs that this one runs. */
static char job_name[32];
static int job_file = -1;
static struct sweeper sweeper;

static bool failed(const char *reason)
{
	log_line("cannot write the trace %s: %s", trace, reason);
	return false;
}

/* A slip of the hand, such as `--trace ./a.out`, must not cost the user that file. */
static bool may_replace(void)
{
	struct stat status;

	if (stat(trace, &status) || !status.st_size || chrome_wrote(trace, status.st_size))
		return true;
	return failed(
		"that file is there already, and is no trace of urnic's; remove it, or choose another name");
}

/* The programs may change their directory, and the file is replaced where a link leads to. */
static bool settle_path(const char *path)
{
	char copy[PATH_MAX], parent[PATH_MAX];
	struct stat status;

	snprintf(copy, sizeof(copy), "%s", path);
	snprintf(trace, sizeof(trace), "%s", path);
	if (!stat(path, &status) && !S_ISREG(status.st_mode))
		return failed("it is not a regular file");
	if (realpath(path, parent)) {
		snprintf(trace, sizeof(trace), "%s", parent);
	} else {
		const char *name = basename(path);

		copy[name - path] = '\0';
		if (!realpath(*copy ? copy : ".", parent))
			return failed(strerror(errno));
		if (snprintf(trace, sizeof(trace), "%s/%s", parent, name) >= (int)sizeof(trace))
			return failed(strerror(ENAMETOOLONG));
	}
	snprintf(directory, sizeof(directory), "%s" TRACE_PARTS_SUFFIX, trace);
	return may_replace();
}

/* One command at a time has the directory. Returns NULL with errno. */
static DIR *lock_directory(bool create)
{
	for (;;) {
		struct stat status;

		if (create && mkdir(directory, 0700) && errno != EEXIST)
			return NULL;

		int fd = sys_open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);

		if (fd < 0 && (errno != ENOENT || !create))
			return NULL;
		if (fd >= 0 && (fstat(fd, &status) || status.st_uid != geteuid())) {
			fd_close(fd);
			return null_with(EACCES);
		}
		/* The command before us may have removed it. */
		if (fd >= 0 && (flock(fd, LOCK_EX) || fstat(fd, &status) || status.st_nlink))
			return fdopendir(fd);
		fd_close(fd);
	}
}

static bool has_prefix(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

/* Counts the files with this prefix whose process lives, but not this job's own. */
static uint32_t count_living(DIR *parts, const char *prefix)
{
	uint32_t count = 0;

	rewinddir(parts);
	for (const struct dirent *entry; (entry = readdir(parts));) {
		int fd = has_prefix(entry->d_name, prefix) && strcmp(entry->d_name, job_name) != 0
				 ? openat(dirfd(parts), entry->d_name,
					  O_RDWR | O_CLOEXEC | O_NONBLOCK)
				 : -1;

		count += fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
		fd_close(fd);
	}
	return count;
}

static bool is_in_use(DIR *parts)
{
	return count_living(parts, JOB_PREFIX) || count_living(parts, TRACE_PART_PREFIX);
}

/* As lock_directory(), once no process records any more. Another job's need not be waited for. */
static DIR *lock_when_quiet(nanos patience)
{
	for (nanos began = sys_now();; sys_sleep(CHECK_PERIOD)) {
		DIR *parts = lock_directory(false);

		if (!parts || count_living(parts, JOB_PREFIX) ||
		    !count_living(parts, TRACE_PART_PREFIX) || sys_now() - began >= patience)
			return parts;
		closedir(parts);
	}
}

static void remove_parts(DIR *parts)
{
	rewinddir(parts);
	for (const struct dirent *entry; (entry = readdir(parts));)
		if (has_prefix(entry->d_name, TRACE_PART_PREFIX) ||
		    has_prefix(entry->d_name, JOB_PREFIX))
			unlinkat(dirfd(parts), entry->d_name, 0);
}

/* The file is replaced in one step, so it is never half written. Returns 0 or an errno. */
static int replace_file(DIR *parts, const struct timeline *timeline)
{
	int fd = openat(dirfd(parts), DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "w");

	if (!file)
		return errno;

	sighandler_t old = signal(SIGXFSZ, SIG_IGN);
	int err = timeline_draw(timeline, file);

	if (!err && (fflush(file) || ferror(file)))
		err = errno ? errno : EIO;
	if ((fclose(file) || (!err && renameat(dirfd(parts), DRAFT, AT_FDCWD, trace))) && !err)
		err = errno;
	signal(SIGXFSZ, old);
	unlinkat(dirfd(parts), DRAFT, 0);
	return err;
}

static bool write_file(DIR *parts, bool says_so)
{
	/* The job itself may have put something there. */
	if (!may_replace())
		return false;

	struct recording recording;
	struct timeline timeline = { 0 };
	int err = recording_read(&recording, directory) ?: timeline_build(&timeline, &recording) ?: replace_file(parts, &timeline);

	if (!err && says_so && recording.dropped)
		log_line("the trace %s lacks the %" PRIu64
			 " oldest events; --trace-buffer makes room for more",
			 trace, recording.dropped);
	timeline_free(&timeline);
	recording_free(&recording);
	return !err || failed(strerror(err));
}

/* After a failure the parts stay, for `urnic trace`. */
static bool write_and_tidy(DIR *parts)
{
	bool was_in_use = is_in_use(parts);
	bool ok = write_file(parts, true);

	if (ok && !was_in_use && !is_in_use(parts)) {
		remove_parts(parts);
		rmdir(directory);
	}
	return ok;
}

bool trace_prepare(void)
{
	if (!*settings_get()->trace)
		return true;
	if (!settle_path(settings_get()->trace))
		return false;
	setenv("URNIC_TRACE", trace, 1);
	if (!trace_needs_writing())
		return true;

	DIR *parts = lock_directory(true);

	if (!parts)
		return failed(strerror(errno));

	bool ok = true;

	if (!is_in_use(parts)) {
		remove_parts(parts);
		ok = write_file(parts, false);
	}
	snprintf(job_name, sizeof(job_name), JOB_PREFIX "%" PRIx64, sys_random());
	job_file = ok ? openat(dirfd(parts), job_name, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
	flock(job_file, LOCK_SH);
	closedir(parts);
	return ok;
}

bool trace_needs_writing(void)
{
	return job_file >= 0 || (*trace && strcmp(getenv(WRITER_VARIABLE) ?: "", trace) != 0);
}

/* The job's file is gone if the job has ended in order, or if a later one has started afresh. */
static void finish_for_killed_job(void)
{
	char job_path[sizeof(directory) + sizeof(job_name)];

	snprintf(job_path, sizeof(job_path), "%s/%s", directory, job_name);
	for (int round = 0; round < 2 && !access(job_path, F_OK); round++) {
		DIR *parts = lock_when_quiet(round ? DEATH_PATIENCE : 0);

		if (parts && !access(job_path, F_OK))
			write_and_tidy(parts);
		if (parts)
			closedir(parts);
	}
}

void trace_guard(void)
{
	if (job_file < 0)
		return;
	setenv(WRITER_VARIABLE, trace, 1);
	sweeper = sweeper_start(finish_for_killed_job);
}

int trace_finish(int wait_status)
{
	if (job_file < 0)
		return wait_status;

	DIR *parts = lock_when_quiet(END_PATIENCE);

	/* Other jobs wait for the lock, so they cannot take this one for living once it is gone. */
	if (parts)
		flock(job_file, LOCK_UN);

	bool ok = parts ? write_and_tidy(parts) : failed(strerror(errno));

	if (parts) {
		if (ok && !count_living(parts, JOB_PREFIX) &&
		    count_living(parts, TRACE_PART_PREFIX))
			log_line(
				"some traced processes are still running; `urnic trace %s` adds what they do later",
				trace);
		unlinkat(dirfd(parts), job_name, 0);
		closedir(parts);
	}
	sweeper_finish(&sweeper);
	return ok || wait_status ? wait_status : W_EXITCODE(EXIT_OURS, 0);
}

int command_trace(char **arguments)
{
	if (!*arguments || arguments[1] || **arguments == '-') {
		log_line("use `urnic trace FILE`, with the file of --trace");
		return EXIT_USAGE;
	}
	if (!settle_path(text_trim(*arguments)))
		return EXIT_FAILURE;

	DIR *parts = lock_when_quiet(END_PATIENCE);

	if (!parts && errno == ENOENT && !access(trace, F_OK)) {
		log_line("no job is recording for %s, so it stays as it is", trace);
		return EXIT_SUCCESS;
	}
	if (!parts) {
		failed(errno == ENOENT
			       ? "no job has recorded anything for it; start one with --trace"
			       : strerror(errno));
		return EXIT_FAILURE;
	}

	bool ok = write_and_tidy(parts);

	closedir(parts);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
