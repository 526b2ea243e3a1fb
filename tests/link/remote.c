/* Copies between real processes: the canary, and cancelling a call of a stopped or dead peer. */
#include "link/shm/remote.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/sys.h"
#include "check.h"

static struct remote_memory own;
static struct remote_call *call;
static char target[8];

/* The caller is always the parent of the memory's owner, which is all that Yama allows. */
static pid_t start_owner(void (*act)(void))
{
	static struct remote_memory *published;

	call = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	published = (void *)(call + 1);
	memset(target, 0, sizeof(target));

	pid_t pid = fork();

	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		remote_open(published);
		remote_aim(call, published, (uintptr_t)target, sizeof(target));
		raise(SIGSTOP);
		act();
		_exit(target[0]);
	}
	assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
	own = *published;
	return pid;
}

/* Returns the first byte of the owner's target. */
static int finish(pid_t pid)
{
	int status;

	kill(pid, SIGCONT);
	assert_true(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void do_nothing(void)
{
}

TEST(a_write_arrives_exactly_if_the_probe_says_so)
{
	pid_t pid = start_owner(do_nothing);
	bool reaches = remote_probe(&own);

	assert_int_equal(remote_write(&own, call, "written", sizeof(target)), reaches);
	assert_int_equal(finish(pid), reaches ? 'w' : 0);
}

TEST(a_process_id_that_names_another_process_reaches_nothing_there)
{
	pid_t owner = start_owner(do_nothing);
	struct remote_memory wrong = own;
	struct remote_call aimed = *call;
	pid_t stranger = start_owner(do_nothing);

	wrong.pid = stranger;
	assert_false(remote_probe(&wrong));
	assert_false(remote_write(&wrong, &aimed, "written", sizeof(target)));
	assert_int_equal(finish(stranger) | finish(owner), 0);
}

static void cancel_parents_call(void)
{
	remote_cancel(call, &(struct remote_memory){ getppid() });
	store_release(&call->parts[0].iov_len, 0); /* says that it has returned */
	raise(SIGSTOP);
}

TEST(a_call_that_was_announced_but_not_begun_is_not_waited_for_and_copies_nothing)
{
	pid_t pid = start_owner(cancel_parents_call);

	store_fenced(&call->caller, remote_caller(1));
	kill(pid, SIGCONT);
	assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
	assert_false(remote_write(&own, call, "written", sizeof(target)));
	assert_int_equal(finish(pid), 0);
}

TEST(a_caller_that_is_running_is_waited_for)
{
	pid_t pid = start_owner(cancel_parents_call);

	store_fenced(&call->caller, remote_caller(1));
	kill(pid, SIGCONT);
	while (load_acquire(&call->parts[1].iov_len))
		;
	/* No system call here: even waitpid(WNOHANG) shows a thread as asleep for a moment. */
	for (nanos began = sys_now(); sys_now() - began < 20 * MILLISECOND;)
		assert_true(load_acquire(&call->parts[0].iov_len));
	store_release(&call->caller, 1);
	assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
	assert_int_equal(finish(pid), 0);
}
