/* A program may close or replace any descriptor, and urnic never touches one that is not its own.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "cancellable.h"
#include "check.h"
#include "kit.h"

#define FIRST_FD 3
/* Past those that urnic has at first, and past those to which it first moves them. */
#define LAST_FD 700

static struct ibv_pd *pd;
static struct loop *loop;
static struct rdma_event_channel *cm_channel;

static void by_closefrom(void)
{
	closefrom(FIRST_FD);
}

static void by_close_range(void)
{
	require(!close_range(FIRST_FD, ~0U, 0));
}

static void by_raw_close_range(void)
{
	require(!syscall(SYS_close_range, FIRST_FD, ~0U, 0));
}

static __attribute__((unused)) void by_close(void)
{
	for (int fd = FIRST_FD; fd <= LAST_FD; fd++)
		close(fd);
}

static void by_raw_close(void)
{
	for (int fd = FIRST_FD; fd <= LAST_FD; fd++)
		syscall(SYS_close, fd);
}

static int with_dup3(int from, int to)
{
	return dup3(from, to, O_CLOEXEC);
}

static int with_raw_dup3(int from, int to)
{
	return (int)syscall(SYS_dup3, from, to, 0);
}

static void (*close_all)(void);
static int (*replace)(int from, int to);

/* The program's empty file, under each number that it was given. */
static int file;
static bool is_files[LAST_FD + 1];

static void take_every_number(void)
{
	if (close_all)
		close_all();
	file = memfd_create("the program's", 0);
	require(file >= 0);
	for (int fd = FIRST_FD; replace && fd <= LAST_FD; fd++) {
		require(fd == file || replace(file, fd) == fd);
		is_files[fd] = true;
	}
	for (int fd = file; close_all && fd <= LAST_FD; fd = dup(file)) {
		require(fd >= 0);
		is_files[fd] = true;
	}
}

static void check_the_file(void)
{
	struct stat own, found;

	require(!fstat(file, &own) && !own.st_size);
	for (int fd = FIRST_FD; fd <= LAST_FD; fd++)
		require(!is_files[fd] || (!fstat(fd, &found) && found.st_ino == own.st_ino));
}

static void open_everything(void)
{
	pd = open_pd();
	loop = open_loop(pd);
	cm_channel = rdma_create_event_channel();
	require(cm_channel);
	use_loop(loop);
}

/* Its channel's descriptor is gone, so the event has nowhere to go. */
static void use_the_old_loop(void)
{
	require(!ibv_req_notify_cq(loop->cq, 0));
	use_loop(loop);
}

static void check_new_objects(void)
{
	struct loop *fresh = open_loop(pd);

	require(!ibv_req_notify_cq(fresh->cq, 0));
	use_loop(fresh);
	require(poll(&(struct pollfd){ fresh->channel->fd, POLLIN }, 1, 1000 * PATIENCE_SECONDS));
	close_loop(fresh);
	require(!access("/sys/class/infiniband/urnic0/node_type", R_OK));
}

static void lose_descriptors_and_go_on(void)
{
	open_everything();
	take_every_number();
	use_the_old_loop();
	check_new_objects();
	close_loop(loop);
	close_pd(pd);
	check_the_file();
}

static void go_on_as_the_child(void)
{
	take_every_number();
	check_new_objects();
	close_loop(loop);
	close_pd(pd);
	check_the_file();
}

static void let_a_child_lose_descriptors(void)
{
	open_everything();
	require(!await_child(start_child(go_on_as_the_child)));
	use_loop(loop);
}

static void try_both(void (*closer)(void), int (*replacer)(int from, int to))
{
	close_all = closer;
	replace = replacer;
	assert_ok(await_child(start_child(lose_descriptors_and_go_on)));
	assert_ok(await_child(start_child(let_a_child_lose_descriptors)));
}

TEST(closefrom_harms_neither_traffic_nor_later_files)
{
	try_both(by_closefrom, NULL);
}

TEST(nor_does_close_range)
{
	try_both(by_close_range, NULL);
	try_both(by_raw_close_range, NULL);
}

TEST(nor_does_closing_each_number)
{
	/* With urnic itself under ThreadSanitizer, that sees each close() before urnic refuses it.
	 */
#if !defined(__SANITIZE_THREAD__)
	try_both(by_close, NULL);
#endif
	try_both(by_raw_close, NULL);
}

TEST(dup2_and_dup3_get_any_number)
{
	try_both(NULL, dup2);
	try_both(NULL, with_dup3);
	try_both(NULL, with_raw_dup3);
}

static void resolve_an_address(void)
{
	struct sockaddr_in loopback = { AF_INET, htons(7000), { htonl(INADDR_LOOPBACK) } };
	struct rdma_cm_id *id;

	require(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	require(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&loopback, 1000));
	require(!rdma_destroy_id(id));
}

CHILD_TEST(nothing_is_left_after_the_last_close)
{
	int before = count_descriptors(getpid());

	for (int round = 0; round < 3; round++) {
		pd = open_pd();

		int device_file = open("/dev/infiniband/rdma_cm", O_RDWR);

		require(device_file >= 0);
		check_new_objects();
		await(count_urnic_threads() == 2);
		/* Either may be the last. */
		if (round % 2)
			require(!close(device_file));
		close_pd(pd);
		if (round % 2 == 0)
			require(!close(device_file));
		require(count_descriptors(getpid()) == before);
		await(!count_urnic_threads());
	}
}

/* With a cancellation pending, any cancellation point inside a verb ends the thread there. */
static void *use_verbs_while_cancelled(void *unused)
{
	struct ibv_port_attr port;
	struct ibv_cq *cq;

	pthread_cancel(pthread_self());

	struct ibv_pd *own = open_pd();

	require(!ibv_query_port(own->context, 1, &port));
	close_loop(open_loop(own));
	close_pd(own);
	ibv_get_cq_event(loop->channel, &cq, &unused);
	return unused;
}

CHILD_TEST(a_cancelled_thread_leaves_no_descriptor_or_lock)
{
	pthread_t thread;
	void *result;

	resolve_an_address();
	open_everything();
	/* The second loop gets a lane of its own, which stays. */
	check_new_objects();

	int before = count_descriptors(getpid());

	require(!pthread_create(&thread, NULL, run_cancellable,
				&(struct cancellable){ use_verbs_while_cancelled, NULL }));
	require(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
	require(count_descriptors(getpid()) == before);
	check_new_objects();
}

static struct {
	uint32_t qpn[2];
	int ready;
} * meeting;

static void exchange_without_descriptors(int own)
{
	static uint8_t bytes[2][LOOP_BYTES];
	struct ibv_cq *cq = ibv_create_cq((pd = open_pd())->context, 4, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, bytes, sizeof(bytes), EVERY_RIGHT);
	struct ibv_qp *qp = new_qp(pd, cq);

	__atomic_store_n(&meeting->qpn[own], qp->qp_num, __ATOMIC_SEQ_CST);
	await(__atomic_load_n(&meeting->qpn[!own], __ATOMIC_SEQ_CST));
	/* No timeout means no second try, which could hide a first that failed. */
	connect_qp(qp, meeting->qpn[!own], 0);
	require(mr && !post_receive(qp, 0, mr, bytes[0], LOOP_BYTES));
	require(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FIRST_FD, FIRST_FD }));
	__atomic_add_fetch(&meeting->ready, 1, __ATOMIC_SEQ_CST);
	await(__atomic_load_n(&meeting->ready, __ATOMIC_SEQ_CST) == 3);
	write_pattern(bytes[1], LOOP_BYTES, own);
	require(!post_send(qp, 0, mr, bytes[1], LOOP_BYTES));
	require(!await_completion(cq).status && !await_completion(cq).status);
	require(has_pattern(bytes[0], LOOP_BYTES, !own));
	__atomic_add_fetch(&meeting->ready, 1, __ATOMIC_SEQ_CST);
	await(__atomic_load_n(&meeting->ready, __ATOMIC_SEQ_CST) == 5);
}

static void be_the_first(void)
{
	exchange_without_descriptors(0);
}

static void be_the_second(void)
{
	exchange_without_descriptors(1);
}

TEST(the_first_send_needs_no_descriptor_and_no_agent)
{
	meeting = shared_memory(sizeof(*meeting));

	pid_t first = start_child(be_the_first), second = start_child(be_the_second);

	await(__atomic_load_n(&meeting->ready, __ATOMIC_SEQ_CST) == 2);

	pid_t agent = agent_pid();

	assert_true(agent && !kill(agent, SIGSTOP));
	__atomic_add_fetch(&meeting->ready, 1, __ATOMIC_SEQ_CST);

	int status = await_child(first) | await_child(second);

	/* A process that had waited for it would have had it continue. */
	bool undisturbed = is_stopped(agent);

	kill(agent, SIGCONT);
	assert_ok(status);
	assert_true(undisturbed);
}
