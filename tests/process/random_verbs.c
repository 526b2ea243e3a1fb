/*
 * random_verbs SECONDS FIRST_SEED: threads call random verbs, also inside poll batches, while they
 * fork, cancel and signal each other and close descriptors. Each seed runs in a new process. It
 * fixes each thread's steps, but not how the threads interleave.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/base.h"
#include "cancellable.h"
#include "kit.h"

#define WORKERS 4
#define STEPS 150
#define BYTES 40000
/* The program's own descriptors stay below this number, and those that urnic keeps lie above. */
#define FIRST_SPARE_FD 200
#define SPARE_FDS 140
/* The wr_id of a request that nobody waits for. The others hold their worker's number. */
#define ABANDONED WORKERS

static struct worker {
	pthread_t thread;
	uint64_t random;
	bool in_batch;
	struct ibv_cq_ex *cq; /* one of `cqs`, which other workers poll too */
	struct ibv_qp *sender, *receiver;
	struct ibv_mr *mr;
	uint32_t awaited; /* completions; whoever polls one counts it down */
	struct {
		uint64_t counter, fetched;
		uint8_t out[BYTES], in[BYTES], abandoned[BYTES];
	} data;
} workers[WORKERS];

static uint64_t seed;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel, *silent_channel;
static struct ibv_cq_ex *cqs[2];
static pthread_barrier_t barrier;
/* An empty file of the program's, which it puts under the spare numbers. */
static int file;
static bool is_files[SPARE_FDS];
static pthread_mutex_t spare_mutex = PTHREAD_MUTEX_INITIALIZER;

static uint32_t below(struct worker *self, uint32_t limit)
{
	return (uint32_t)(next_random(&self->random) % limit);
}

static void take_step(struct worker *self);

static void count_completion(uint64_t wr_id, enum ibv_wc_status status)
{
	if (wr_id == ABANDONED)
		return;
	require(wr_id < WORKERS && status == IBV_WC_SUCCESS);
	require((int32_t)atomic_add(&workers[wr_id].awaited, -1) >= 0);
}

static void poll_in_a_batch(struct worker *self, struct ibv_cq_ex *cq, bool with_a_step)
{
	int err = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	require(!err || err == ENOENT);
	if (err)
		return;
	count_completion(cq->wr_id, cq->status);
	self->in_batch = true;
	if (with_a_step)
		take_step(self);
	self->in_batch = false;
	while (!ibv_next_poll(cq))
		count_completion(cq->wr_id, cq->status);
	ibv_end_poll(cq);
}

static void poll_plainly(struct ibv_cq_ex *cq)
{
	struct ibv_wc wc[4];
	int count = ibv_poll_cq(ibv_cq_ex_to_cq(cq), ARRAY_SIZE(wc), wc);

	require(count >= 0);
	for (int i = 0; i < count; i++)
		count_completion(wc[i].wr_id, wc[i].status);
}

static bool is_done(struct worker *self, bool in_batches)
{
	for (int polls = 0; polls < 20 && load_acquire(&self->awaited); polls++)
		if (in_batches)
			poll_in_a_batch(self, self->cq, false);
		else
			poll_plainly(self->cq);
	return !load_acquire(&self->awaited);
}

static void post_by_batch(struct worker *self, enum ibv_wr_opcode opcode, uint32_t size)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(self->sender);
	uint32_t rkey = self->mr->rkey;
	void *local = self->data.out;

	ibv_wr_start(qp);
	qp->wr_id = (uint64_t)(self - workers);
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_RDMA_WRITE) {
		ibv_wr_rdma_write(qp, rkey, (uintptr_t)self->data.in);
	} else if (opcode == IBV_WR_RDMA_READ) {
		ibv_wr_rdma_read(qp, rkey, (uintptr_t)self->data.out);
		local = self->data.in;
	} else {
		ibv_wr_atomic_fetch_add(qp, rkey, (uintptr_t)&self->data.counter, 1);
		local = &self->data.fetched;
	}
	ibv_wr_set_sge(qp, self->mr->lkey, (uintptr_t)local, size);
	require(!ibv_wr_complete(qp));
}

static void transfer(struct worker *self)
{
	uint32_t size = 1 + below(self, below(self, 2) ? 64 : BYTES), key = below(self, UINT32_MAX);
	uint32_t kind = below(self, 3);
	/* A batch cannot begin inside another. */
	bool in_batches = below(self, 2) && !self->in_batch;
	uint64_t own = (uint64_t)(self - workers);

	write_pattern(self->data.out, size, key);
	store_release(&self->awaited, kind ? 1 : 2);
	if (kind) {
		post_by_batch(self, kind == 1 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, size);
	} else {
		require(!post_receive(self->receiver, own, self->mr, self->data.in, BYTES));
		require(!post_send(self->sender, own, self->mr, self->data.out, size));
	}
	await(is_done(self, in_batches));
	require(has_pattern(self->data.in, size, key));
}

static void add_atomically(struct worker *self)
{
	uint64_t before = self->data.counter;

	store_release(&self->awaited, 1);
	post_by_batch(self, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(before));
	await(is_done(self, false));
	require(self->data.fetched == before && self->data.counter == before + 1);
}

static void make_qps(struct worker *self)
{
	self->cq = cqs[below(self, ARRAY_SIZE(cqs))];
	self->sender = new_qp(pd, ibv_cq_ex_to_cq(self->cq));
	self->receiver = new_qp(pd, ibv_cq_ex_to_cq(self->cq));
	connect_qp(self->sender, self->receiver->qp_num, BUSY_HOST_TIMEOUT);
	connect_qp(self->receiver, self->sender->qp_num, BUSY_HOST_TIMEOUT);
}

static void destroy_qps(struct worker *self)
{
	require(!ibv_destroy_qp(self->sender) && !ibv_destroy_qp(self->receiver));
}

static void replace_busy_qps(struct worker *self)
{
	for (uint32_t count = below(self, 8); count; count--) {
		require(!post_receive(self->receiver, ABANDONED, self->mr, self->data.abandoned,
				      BYTES));
		require(!post_send(self->sender, ABANDONED, self->mr, self->data.out, BYTES));
	}
	if (below(self, 2))
		require(!ibv_modify_qp(self->sender,
				       &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				       IBV_QP_STATE));
	destroy_qps(self);
	make_qps(self);
}

/* Flushing a receive on a spare QP gives the batch something to begin with. */
static void step_inside_a_batch(struct worker *self)
{
	if (self->in_batch)
		return;

	struct ibv_cq_ex *cq = cqs[below(self, ARRAY_SIZE(cqs))];
	struct ibv_qp *qp = new_qp(pd, ibv_cq_ex_to_cq(cq));

	connect_qp(qp, qp->qp_num, BUSY_HOST_TIMEOUT);
	require(!post_receive(qp, ABANDONED, self->mr, self->data.abandoned, 1));
	require(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	/* The step may not happen, and must not shift those that follow. */
	uint64_t random = next_random(&self->random);

	poll_in_a_batch(self, cq, true);
	self->random = random;
	require(!ibv_destroy_qp(qp));
}

static void register_again(struct worker *self)
{
	require(!self->mr || !ibv_dereg_mr(self->mr));
	self->mr = ibv_reg_mr(pd, &self->data, sizeof(self->data), EVERY_RIGHT);
	require(self->mr);
}

static void make_small_objects(struct worker *self)
{
	struct ibv_ah_attr path = { .grh.hop_limit = 1, .is_global = 1, .port_num = 1 };
	struct ibv_srq_init_attr init = { .attr = { 1 + below(self, 100), 1 } };
	struct ibv_recv_wr *bad;

	require(!ibv_query_gid(pd->context, 1, 0, &path.grh.dgid));

	struct ibv_ah *ah = ibv_create_ah(pd, &path);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	struct ibv_srq *srq = ibv_create_srq(pd, &init);

	require(ah && mw && srq && !ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ 0 }, &bad));
	require(!ibv_destroy_ah(ah) && !ibv_dealloc_mw(mw) && !ibv_destroy_srq(srq));
}

static void query(struct worker *self)
{
	struct ibv_device_attr device;
	struct ibv_qp_init_attr init;
	struct ibv_port_attr port;
	struct ibv_qp_attr attr;

	require(!ibv_query_device(pd->context, &device));
	require(!ibv_query_port(pd->context, 1, &port) && port.state == IBV_PORT_ACTIVE);
	require(!ibv_query_qp(self->sender, &attr, IBV_QP_STATE, &init));
	require(attr.qp_state == IBV_QPS_RTS);
	require(!access("/sys/class/infiniband/urnic0/ports/1/state", R_OK));
}

static void resize_a_cq(struct worker *self)
{
	require(!ibv_resize_cq(ibv_cq_ex_to_cq(self->cq), 500 + (int)below(self, 2000)));
}

static void arm_and_take_events(struct worker *self)
{
	struct ibv_cq *cq;
	void *context;

	require(!ibv_req_notify_cq(ibv_cq_ex_to_cq(self->cq), 0));
	while (!ibv_get_cq_event(channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	require(errno == EAGAIN);
}

static void use_another_context(struct worker *self)
{
	struct ibv_pd *other = open_pd();

	(void)self;
	check_traffic(other);
	close_pd(other);
}

static void open_the_connection_manager(struct worker *self)
{
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC);

	require(fd >= 0);
	transfer(self);
	require(!close(fd));
}

static __thread struct worker *forker;

static void go_on_in_the_child(void)
{
	struct worker *self = forker;
	struct ibv_wc wc;

	for (size_t i = 0; i < ARRAY_SIZE(cqs); i++) {
		require(ibv_poll_cq(ibv_cq_ex_to_cq(cqs[i]), 1, &wc) >= 0);
		if (!ibv_start_poll(cqs[i], &(struct ibv_poll_cq_attr){ 0 }))
			ibv_end_poll(cqs[i]);
	}
	require(post_send(self->sender, ABANDONED, self->mr, self->data.out, 1) == EIO);
	/* A sanitizer's allocator does not survive the fork of a process with threads. */
#if !defined(URNIC_SANITIZED)
	if (below(self, 2))
		closefrom(STDERR_FILENO + 1);
	destroy_qps(self);
	check_traffic(pd);
#endif
}

static void fork_a_child(struct worker *self)
{
	forker = self;
	require(!await_child(start_child(go_on_in_the_child)));
}

static void *use_verbs_until_cancelled(void *argument)
{
	struct worker *self = argument;
	struct ibv_cq *cq;

	close_loop(open_loop(pd));
	register_again(self);
	while (ibv_get_cq_event(silent_channel, &cq, &argument))
		require(errno == EINTR);
	return NULL;
}

static void cancel_a_thread(struct worker *self)
{
	pthread_t thread;
	void *result;

	require(!pthread_create(&thread, NULL, run_cancellable,
				&(struct cancellable){ use_verbs_until_cancelled, self }));
	usleep(below(self, 500));
	require(!pthread_cancel(thread) && !pthread_join(thread, &result));
	require(result == PTHREAD_CANCELED);
}

static void on_signal(int signal)
{
	(void)signal;
}

static void signal_the_others(struct worker *self)
{
	for (uint32_t count = below(self, 20); count; count--, sched_yield())
		require(!pthread_kill(workers[below(self, WORKERS)].thread, SIGUSR1));
}

static void check_the_file(void)
{
	struct stat own, found;

	require(!fstat(file, &own) && !own.st_size);
	for (int i = 0; i < SPARE_FDS; i++)
		require(!is_files[i] ||
			(!fstat(FIRST_SPARE_FD + i, &found) && found.st_ino == own.st_ino));
}

static void close_spare_numbers(struct worker *self)
{
	uint32_t way = below(self, 3);

	pthread_mutex_lock(&spare_mutex);
	check_the_file();
	if (way == 0)
		closefrom(FIRST_SPARE_FD);
	else if (way == 1)
		require(!close_range(FIRST_SPARE_FD, ~0U, 0));
	else
		require(!syscall(SYS_close_range, FIRST_SPARE_FD, ~0U, 0));
	memset(is_files, 0, sizeof(is_files));
	pthread_mutex_unlock(&spare_mutex);
}

static void take_spare_numbers(struct worker *self)
{
	pthread_mutex_lock(&spare_mutex);
	for (int count = 0; count < 8; count++) {
		int i = SPARE_FDS - 1 - (int)below(self, 50), fd = FIRST_SPARE_FD + i;

		require((count % 2 ? dup2(file, fd) : dup3(file, fd, O_CLOEXEC)) == fd);
		is_files[i] = true;
	}
	pthread_mutex_unlock(&spare_mutex);
}

static void take_step(struct worker *self)
{
	/* A step that is listed more often is taken more often. */
	static void (*const steps[])(struct worker * self) = {
		transfer,
		transfer,
		transfer,
		transfer,
		transfer,
		transfer,
		add_atomically,
		add_atomically,
		step_inside_a_batch,
		step_inside_a_batch,
		step_inside_a_batch,
		step_inside_a_batch,
		replace_busy_qps,
		replace_busy_qps,
		register_again,
		make_small_objects,
		query,
		resize_a_cq,
		arm_and_take_events,
		use_another_context,
		open_the_connection_manager,
		fork_a_child,
		cancel_a_thread,
		signal_the_others,
		close_spare_numbers,
		take_spare_numbers,
	};

	steps[below(self, ARRAY_SIZE(steps))](self);
}

static void *work(void *argument)
{
	struct worker *self = argument;

	register_again(self);
	make_qps(self);
	/* The others signal this thread, so it must exist for as long as they work. */
	pthread_barrier_wait(&barrier);
	for (int step = 0; step < STEPS; step++)
		take_step(self);
	pthread_barrier_wait(&barrier);
	destroy_qps(self);
	require(!ibv_dereg_mr(self->mr));
	return NULL;
}

static void open_shared_objects(void)
{
	pd = open_pd();
	channel = ibv_create_comp_channel(pd->context);
	silent_channel = ibv_create_comp_channel(pd->context);
	require(channel && silent_channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	for (size_t i = 0; i < ARRAY_SIZE(cqs); i++) {
		cqs[i] = ibv_create_cq_ex(pd->context, &(struct ibv_cq_init_attr_ex){
							       .cqe = 500, .channel = channel });
		require(cqs[i]);
	}
}

static void close_shared_objects(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(cqs); i++)
		require(!ibv_destroy_cq(ibv_cq_ex_to_cq(cqs[i])));
	require(!ibv_destroy_comp_channel(channel) && !ibv_destroy_comp_channel(silent_channel));
	close_pd(pd);
}

static void run_seed(void)
{
	closefrom(FIRST_SPARE_FD);
	file = memfd_create("the program's", 0);

	int descriptors = count_descriptors(getpid());

	/* Without SA_RESTART, so that it interrupts whatever system call a verb is in. */
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL);
	open_shared_objects();
	pthread_barrier_init(&barrier, NULL, WORKERS + 1);
	for (int i = 0; i < WORKERS; i++) {
		workers[i].random = seed * WORKERS + (uint64_t)i;
		require(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	for (int i = 0; i < WORKERS; i++)
		require(!pthread_join(workers[i].thread, NULL));
	close_shared_objects();
	check_the_file();
	for (int i = 0; i < SPARE_FDS; i++)
		descriptors += is_files[i];
	require(count_descriptors(getpid()) == descriptors);
	await(!count_urnic_threads());
}

int main(int argc, char **argv)
{
	if (argc != 3 || !getenv("URNIC_ASSERT")) {
		fputs("usage: URNIC_ASSERT=1 random_verbs SECONDS FIRST_SEED\n", stderr);
		return 2;
	}

	double end = clock_seconds() + strtod(argv[1], NULL);
	uint64_t first = seed = strtoull(argv[2], NULL, 10);

	do {
		int status = await_child(start_child(run_seed));

		if (status) {
			printf("seed %lu fails with the wait status %#x\n", seed, status);
			return EXIT_FAILURE;
		}
		seed++;
	} while (clock_seconds() < end);
	printf("%lu seeds pass, each with %d steps\n", seed - first, WORKERS * STEPS);
	return EXIT_SUCCESS;
}
