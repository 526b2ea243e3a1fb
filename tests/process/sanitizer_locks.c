/*
 * AddressSanitizer takes locks as a thread is named and as it ends, and a forked child hangs on one
 * that it finds taken. This program stands in for it, and is slow at both moments.
 */
#include <linux/netlink.h>
#include <pthread.h>
#include <rdma/rdma_netlink.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <linux/prctl.h>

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
	struct nlmsghdr dump = { NLMSG_HDRLEN, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
				 NLM_F_REQUEST | NLM_F_DUMP };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

	require(!pthread_key_create(&at_thread_end, end_slowly));
	require(!setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 1 }, sizeof(int)));
	/* A reply that finds the socket full gets a thread, which lasts until the socket closes. */
	await(send(fd, &dump, sizeof(dump), 0) > 0 && named);
	require(!close(fd));
	await(ending);
	require(!await_child(start_child(find_no_thread_half_ended)));
}
