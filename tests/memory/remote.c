/* Copies between real processes: strangers, and copiers that are stopped, paging or dead. */
#include "memory/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/sys.h"
#include "check.h"
#include "memory/remote_host.h"

#define PERMITTED 1
#define PLACE 5
#define SIZE 65536

static struct {
	struct remote_memory memory;
	struct remote_call call;
	uint64_t permit;
	uint32_t copies;
} * shared;

static struct remote_owner owner;
static char target[SIZE], source[SIZE];

int before_each(void **state)
{
	(void)state;
	shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	shared->permit = PERMITTED;
	memset(target, 0, SIZE);
	memset(source, 'w', SIZE);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	return !remote_open(&owner, &shared->memory) || !remote_prepare(&shared->call);
}

int after_each(void **state)
{
	(void)state;
	remote_close(&owner);
	return 0;
}

static int copy(const struct remote_memory *memory, void *buffer, bool writing)
{
	return remote_copy(&(struct remote_copy){ .memory = memory,
						  .call = &shared->call,
						  .place = PLACE,
						  .permit = &shared->permit,
						  .subject = PERMITTED,
						  .address = (uintptr_t)target,
						  .buffer = buffer,
						  .length = SIZE,
						  .writing = writing });
}

static pid_t start_unchecked(void (*act)(void))
{
	pid_t pid = fork();

	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	act();
	_exit(0);
}

static pid_t start(void (*act)(void))
{
	if (!remote_probe(&shared->memory))
		skip();
	return start_unchecked(act);
}

static int finish(pid_t pid)
{
	int status;

	kill(pid, SIGCONT);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	return status;
}

static struct remote_doubt cancel(void)
{
	store_fenced(&shared->permit, 0);
	return remote_cancel(&owner, &shared->call, PLACE);
}

static void write_and_read_back(void)
{
	int err = copy(&shared->memory, source, true);

	_exit(err || copy(&shared->memory, memset(source, 0, SIZE), false) ||
	      source[SIZE - 1] != 'w');
}

TEST(bytes_move_both_ways)
{
	assert_ok(finish(start(write_and_read_back)));
	assert_memory_equal(target, source, SIZE);
}

static void stop_then_check_target(void)
{
	raise(SIGSTOP);
	_exit(target[0]);
}

TEST(a_process_id_that_names_another_process_reaches_nothing_there)
{
	struct remote_memory wrong = shared->memory;

	wrong.pid = start(stop_then_check_target);
	assert_int_equal(waitpid(wrong.pid, NULL, WUNTRACED), wrong.pid);
	assert_false(remote_probe(&wrong));
	assert_int_equal(copy(&wrong, source, true), ESRCH);
	assert_ok(finish(wrong.pid));
}

static void keep_writing(void)
{
	while (!copy(&shared->memory, source, true))
		atomic_add(&shared->copies, 1);
}

TEST(a_stopped_copier_is_not_waited_for_and_copies_nothing_more)
{
	for (int round = 0; round < 30; round++) {
		shared->permit = PERMITTED;
		shared->copies = 0;

		pid_t pid = start(keep_writing);

		while (!load_acquire(&shared->copies))
			usleep(100);
		kill(pid, SIGSTOP);
		assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
		assert_null(cancel().call);
		memset(target, 0, SIZE);
		assert_ok(finish(pid));
		assert_null(memchr(target, 'w', SIZE));
	}
}

/* Its buffer's pages never come, as from a file server that hangs. */
static void write_from_missing_pages(void)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	void *pages = sys_pages(SIZE);
	struct uffdio_register range = { { (uintptr_t)pages, SIZE }, UFFDIO_REGISTER_MODE_MISSING };

	if (ioctl(fd, UFFDIO_API, &(struct uffdio_api){ UFFD_API }) ||
	    ioctl(fd, UFFDIO_REGISTER, &range))
		_exit(EXIT_SKIPPED);
	copy(&shared->memory, pages, true);
}

/* The same from outside, for a user who may not hold up the kernel's own page faults. */
static void stay_inside(void)
{
	uint8_t mark = 2;
	struct iovec ours[] = { { &mark, 1 }, { &shared->memory.cookie, sizeof(uint64_t) } };
	struct iovec theirs[] = { { (void *)(shared->memory.mailbox + UINT8_MAX + 1 + PLACE), 1 },
				  { (void *)(shared->memory.mailbox + REMOTE_UNIT),
				    sizeof(uint64_t) } };

	remote_host_take(&shared->call);
	shared->call.serial = 1;
	remote_host_copy(shared->memory.pid, ours, theirs, 2, true);
	pause();
}

TEST(a_copier_that_is_in_the_kernel_is_waited_for_until_it_dies)
{
	volatile uint64_t *door = (uint64_t *)(owner.own.mailbox + REMOTE_UNIT);

	if (!remote_probe(&shared->memory))
		skip();
	/* A write stores the cookie there again as it passes. */
	*door = 0;

	pid_t pid = start_unchecked(write_from_missing_pages);

	while (!*door) {
		if (waitpid(pid, NULL, WNOHANG) == pid)
			pid = start_unchecked(stay_inside);
		usleep(100);
	}

	struct remote_doubt doubt = cancel();

	usleep(20000);
	assert_false(remote_has_ended(&owner, &doubt));
	kill(pid, SIGKILL);
	finish(pid);
	assert_true(remote_has_ended(&owner, &doubt));
}
