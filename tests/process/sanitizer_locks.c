/*
 * AddressSanitizer takes locks as a thread is named and as it ends, and a forked child hangs on one
 * that it finds taken. This program stands in for it, and is slow at both moments.
 */
#include <linux/prctl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "check.h"
#include "kit.h"

#define SLOW_MICROSECONDS 50000

static pthread_key_t at_thread_end;
static atomic_int named, ending, ended;

static void end_slowly(void *unused)
{
	(void)unused;
	ending++;
	usleep(SLOW_MICROSECONDS);
	ended++;
}

int prctl(int option, long second, long third, long fourth, long fifth);

int prctl(int option, long second, long third, long fourth, long fifth)
{
	if (option == PR_SET_NAME) {
		usleep(SLOW_MICROSECONDS);
		pthread_setspecific(at_thread_end, &at_thread_end);
		named++;
	}
	return (int)syscall(SYS_prctl, option, second, third, fourth, fifth);
}

CHILD_TEST(a_verb_returns_only_once_its_threads_have_their_names)
{
	require(!pthread_key_create(&at_thread_end, NULL));
	open_pd();
	require(named == 2);
}

static void find_no_thread_half_ended(void)
{
	require(ended == ending);
}

CHILD_TEST(a_fork_waits_for_a_thread_that_is_ending)
{
	require(!pthread_key_create(&at_thread_end, end_slowly));

	int fd = leave_netlink_reply_unread();

	require(named);
	require(!close(fd));
	await(ending);
	require(!await_child(start_child(find_no_thread_half_ended)));
}
