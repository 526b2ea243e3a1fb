/* However a program's threads and processes end, it behaves as it would with a card. */
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "check.h"
#include "kit.h"
#include "verbs/flush.h"

/* For LeakSanitizer: these children end in the midst of things, and without main()'s stack. */
int __lsan_is_turned_off(void);

int __lsan_is_turned_off(void)
{
	return 1;
}

static struct ibv_pd *pd;
static struct loop *loop;

static struct {
	uint32_t qpn[2];
	int step;
} * meeting;

static void reach(int step)
{
	__atomic_store_n(&meeting->step, step, __ATOMIC_SEQ_CST);
}

static bool reached(int step)
{
	return __atomic_load_n(&meeting->step, __ATOMIC_SEQ_CST) >= step;
}

int before_each(void **state)
{
	(void)state;
	meeting = shared_memory(sizeof(*meeting));
	return 0;
}

/* ThreadSanitizer's own thread outlives main(), and it reports each free() in a handler. */
#if !defined(__SANITIZE_THREAD__)
static pthread_t main_thread;

static void *outlive_main(void *forever)
{
	require(!pthread_join(main_thread, NULL));
	check_traffic(pd);
	require(!access("/sys/class/infiniband/urnic0/node_type", R_OK));
	reach(1);
	if (forever)
		pause();
	return NULL;
}

static void end_main(bool other_stays)
{
	pthread_t other;

	pd = open_pd();
	loop = open_loop(pd);
	main_thread = pthread_self();
	require(!pthread_create(&other, NULL, outlive_main, other_stays ? &main_thread : NULL));
	pthread_exit(NULL);
}

static void end_main_first(void)
{
	end_main(false);
}

static void end_only_main(void)
{
	end_main(true);
}

TEST(after_pthread_exit_in_main_the_last_thread_ends_the_process)
{
	assert_ok(await_child(start_child(end_main_first)));
	assert_true(reached(1));
}

TEST(after_pthread_exit_in_main_sigterm_ends_the_process)
{
	pid_t child = start_child(end_only_main);

	await(reached(1));
	kill(child, SIGTERM);
	assert_int_equal(await_child(child), SIGTERM);
}

/* Longer than urnic takes to notice that no thread of the program is left. */
#define LINGER_MICROSECONDS 300000

static void destruct_slowly(void *unused)
{
	(void)unused;
	usleep(LINGER_MICROSECONDS);
	reach(1);
}

static void close_and_linger(void)
{
	require(reached(1));
	check_traffic(pd);
	close_pd(pd);
	usleep(LINGER_MICROSECONDS);
	reach(2);
}

static void end_main_with_work_to_do(void)
{
	pthread_key_t key;

	pd = open_pd();
	require(rdma_create_event_channel() && !atexit(close_and_linger));
	require(!pthread_key_create(&key, destruct_slowly) && !pthread_setspecific(key, &key));
	pthread_exit(NULL);
}

TEST(after_pthread_exit_in_main_its_destructors_and_atexit_functions_run_to_their_end)
{
	assert_ok(await_child(start_child(end_main_with_work_to_do)));
	assert_true(reached(2));
}

static void end_main_with_a_persistent_region(void)
{
	size_t size = (size_t)getpagesize();
	FILE *file = tmpfile();

	require(file && !ftruncate(fileno(file), (off_t)size));

	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);

	require(ibv_reg_mr(open_pd(), bytes, size, EVERY_RIGHT | ACCESS_PERSISTENT));
	pthread_exit(NULL);
}

TEST(after_pthread_exit_in_main_a_persistent_region_keeps_no_process_alive)
{
	assert_ok(await_child(start_child(end_main_with_a_persistent_region)));
}

static void end_main_with_a_reply_unread(void)
{
	leave_netlink_reply_unread();
	pthread_exit(NULL);
}

static void do_that_with_a_context(void)
{
	open_pd();
	end_main_with_a_reply_unread();
}

TEST(after_pthread_exit_in_main_an_unread_netlink_reply_keeps_no_process_alive)
{
	assert_ok(await_child(start_child(end_main_with_a_reply_unread)));
	assert_ok(await_child(start_child(do_that_with_a_context)));
}

static void tear_down(void)
{
	close_loop(loop);
	close_pd(pd);
	reach(1);
}

static void exit_at_signal(int signal)
{
	(void)signal;
	exit(EXIT_SUCCESS); /* NOLINT(bugprone-signal-handler): programs do */
}

static suseconds_t alarm_us;

static void post_and_poll_until_the_alarm(void)
{
	struct ibv_wc wc;

	pd = open_pd();
	loop = open_loop(pd);
	atexit(tear_down);
	signal(SIGALRM, exit_at_signal);
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = alarm_us }, NULL);
	for (;;) {
		require(!post_receive(loop->receiver, 0, loop->mr, loop->in, LOOP_BYTES));
		require(!ibv_req_notify_cq(loop->cq, 0));
		require(!post_send(loop->sender, 0, loop->mr, loop->out, LOOP_BYTES));
		for (int completions = 0; completions < 2;)
			completions += ibv_poll_cq(loop->cq, 1, &wc);
	}
}

TEST(a_signal_handler_may_exit_and_tear_down_in_the_midst_of_a_verb)
{
	for (alarm_us = 100; alarm_us < 2000; alarm_us += 67) {
		reach(0);
		assert_ok(await_child(start_child(post_and_poll_until_the_alarm)));
		assert_true(reached(1));
	}
}
#endif

static enum {
	BY_EXIT,
	BY_RAW_EXIT,
	BY_SIGKILL,
	ENDINGS
} ending;
static bool sleeps_for_the_event;
static size_t message_size;

static void receive_and_end(void)
{
	struct ibv_wc wc;

	loop = open_loop(open_pd());
	connect_qp(loop->receiver, meeting->qpn[0], BUSY_HOST_TIMEOUT);
	require(!post_receive(loop->receiver, 0, loop->mr, loop->in, LOOP_BYTES));
	require(!sleeps_for_the_event || !ibv_req_notify_cq(loop->cq, 0));
	meeting->qpn[1] = loop->receiver->qp_num;
	reach(1);
	if (sleeps_for_the_event)
		poll(&(struct pollfd){ loop->channel->fd, POLLIN }, 1, -1);
	while (!ibv_poll_cq(loop->cq, 1, &wc))
		sched_yield();
	if (ending == BY_EXIT)
		exit(wc.status);
	if (ending == BY_SIGKILL && !wc.status)
		raise(SIGKILL);
	_exit(wc.status);
}

CHILD_TEST(a_message_that_was_received_is_never_reported_as_failed)
{
	struct loop *own = loop = open_loop(open_pd());

	for (int round = 0; round < 36; round++) {
		/* On the network, only exit() leaves the time to send an ACK. */
		ending = on_network() ? BY_EXIT : round % ENDINGS;
		sleeps_for_the_event = round % 2;
		message_size = round / 6 % 2 ? 8 : LOOP_BYTES;
		meeting->qpn[0] = own->sender->qp_num;
		reach(0);

		pid_t child = start_child(receive_and_end);

		await(reached(1));
		connect_qp(own->sender, meeting->qpn[1], BUSY_HOST_TIMEOUT);
		/* Those behind the first find no receive, and are still open at the death. */
		for (int i = 0; i < QUEUE_DEPTH; i++)
			require(!post_send(own->sender, i, own->mr, own->out, message_size));
		require(await_child(child) == (ending == BY_SIGKILL ? SIGKILL : 0));

		struct ibv_wc wc = await_completion(own->cq);

		require(wc.wr_id == 0 && wc.status == IBV_WC_SUCCESS);
	}
}

static void *hold_a_poll_batch(void *cq)
{
	require(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	reach(1);
	await(reached(2));
	ibv_end_poll(cq);
	return NULL;
}

static struct ibv_cq_ex *batch_cq;

static void poll_the_inherited_cq(void)
{
	require(!ibv_start_poll(batch_cq, &(struct ibv_poll_cq_attr){ 0 }));
	require(batch_cq->wr_id == 1);
	ibv_end_poll(batch_cq);
}

CHILD_TEST(another_threads_poll_batch_stops_neither_verbs_nor_a_child)
{
	pthread_t thread;

	loop = open_loop(pd = open_pd());
	batch_cq = ibv_create_cq_ex(pd->context, &(struct ibv_cq_init_attr_ex){ .cqe = 8 });

	struct ibv_qp *qp = new_qp(pd, ibv_cq_ex_to_cq(batch_cq));

	connect_qp(qp, qp->qp_num, BUSY_HOST_TIMEOUT);
	for (int i = 0; i < 2; i++)
		require(!post_receive(qp, i, loop->mr, loop->in, 1));
	require(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	require(!pthread_create(&thread, NULL, hold_a_poll_batch, batch_cq));
	await(reached(1));
	require(!await_child(start_child(poll_the_inherited_cq)));
	require(!ibv_destroy_qp(qp));
	reach(2);
	require(!pthread_join(thread, NULL));
}
