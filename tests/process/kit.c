/* What the tests of threads, forks and descriptors share. */
#include "kit.h"

#include <dirent.h>
#include <glob.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>

void requirement_failed(const char *file, int line, const char *text)
{
	fprintf(stderr, "%s:%d: process %d expected %s (errno: %m)\n", file, line, getpid(), text);
	_exit(EXIT_FAILURE);
}

double clock_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static uint8_t pattern_at(size_t place, uint32_t key)
{
	return (uint8_t)((key * 40503 + (uint32_t)place) * 2654435761U >> 24);
}

void write_pattern(uint8_t *bytes, size_t size, uint32_t key)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = pattern_at(i, key);
}

bool has_pattern(const uint8_t *bytes, size_t size, uint32_t key)
{
	for (size_t i = 0; i < size; i++)
		if (bytes[i] != pattern_at(i, key))
			return false;
	return true;
}

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	require(memory != MAP_FAILED);
	return memory;
}

pid_t start_child(void (*function)(void))
{
	fflush(stdout);

	pid_t child = fork();

	require(child >= 0);
	if (child)
		return child;
	/* cmocka's handlers would go on with the next test in this child. */
	signal(SIGSEGV, SIG_DFL);
	signal(SIGSYS, SIG_DFL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	function();
	_exit(EXIT_SUCCESS);
}

/* A hang may never come again, so the log gets the stacks of the process and its children. */
static void report_hang(pid_t pid)
{
	char command[320];

	fprintf(stderr, "process %d hangs\n", pid);
	snprintf(command, sizeof(command),
		 "unset LD_PRELOAD; for pid in %d $(pgrep -P %d); do "
		 "ps -L -o pid,tid,stat,wchan:24,comm -p $pid; "
		 "timeout -s KILL 20 gdb -nx -batch -p $pid -ex 'thread apply all backtrace 20'; "
		 "done >&2",
		 pid, pid);
	if (system(command)) /* NOLINT(cert-env33-c) */
		fprintf(stderr, "gdb has not shown every stack\n");
}

int await_child(pid_t child)
{
	double began = clock_seconds();
	int status = -1;

	for (; !waitpid(child, &status, WNOHANG); usleep(500)) {
		/* Longer than the child's own waits, which say more. */
		if (clock_seconds() - began > 1.5 * PATIENCE_SECONDS) {
			report_hang(child);
			kill(child, SIGKILL);
			waitpid(child, NULL, 0);
			return -1;
		}
	}
	return status;
}

int count_descriptors(pid_t pid)
{
	char path[32];
	int count = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);

	DIR *directory = opendir(path);

	require(directory);
	for (struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.';
	closedir(directory);
	return count - (pid == getpid());
}

int count_urnic_threads(void)
{
	glob_t names;
	int count = 0;

	require(!glob("/proc/self/task/*/comm", 0, NULL, &names));
	for (size_t i = 0; i < names.gl_pathc; i++) {
		FILE *file = fopen(names.gl_pathv[i], "re");
		char name[32];

		if (!file)
			continue;
		count += fgets(name, sizeof(name), file) && !strncmp(name, "urnic", 5);
		fclose(file);
	}
	globfree(&names);
	return count;
}

int leave_netlink_reply_unread(void)
{
	struct nlmsghdr dump = { NLMSG_HDRLEN, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
				 NLM_F_REQUEST | NLM_F_DUMP };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA), threads = count_urnic_threads();

	require(!setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 1 }, sizeof(int)));
	await(send(fd, &dump, sizeof(dump), 0) > 0 && count_urnic_threads() > threads);
	return fd;
}

pid_t agent_pid(void)
{
	struct sockaddr_un address = { AF_UNIX };
	int length = snprintf(address.sun_path + 1, 64, "urnic/%u/0", geteuid());
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct ucred agent = { 0 };

	/* Elsewhere the agent may be serving the user's own programs. */
	require(getenv("URNIC_ISOLATED"));
	if (!connect(fd, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length))
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &agent, &(socklen_t){ sizeof(agent) });
	close(fd);
	return agent.pid;
}

bool is_stopped(pid_t pid)
{
	char text[256];

	snprintf(text, sizeof(text), "/proc/%d/stat", pid);

	FILE *file = fopen(text, "re");

	require(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strstr(text, ") T ");
}

bool on_network(void)
{
	return getenv("URNIC_NETDEV");
}

struct ibv_pd *open_pd(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	require(list && list[0]);

	struct ibv_context *context = ibv_open_device(list[0]);

	require(context);
	ibv_free_device_list(list);

	struct ibv_pd *pd = ibv_alloc_pd(context);

	require(pd);
	return pd;
}

void close_pd(struct ibv_pd *pd)
{
	struct ibv_context *context = pd->context;

	require(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
}

struct ibv_qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
				  IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &init);

	require(qp);
	return qp;
}

void connect_qp_to(struct ibv_qp *qp, struct far_end peer)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer.qpn,
		.qp_access_flags = EVERY_RIGHT,
		.ah_attr = { .grh = { .dgid = peer.gid, .hop_limit = 1 },
			     .is_global = 1,
			     .port_num = 1 },
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12,
		.port_num = 1,
		.timeout = peer.timeout,
		.retry_cnt = peer.retry_cnt,
		.rnr_retry = 7,
	};

	for (attr.qp_state = IBV_QPS_RESET; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

void connect_qp(struct ibv_qp *qp, uint32_t peer, uint8_t timeout)
{
	struct far_end here = { .qpn = peer, .timeout = timeout, .retry_cnt = 7 };

	require(!ibv_query_gid(qp->context, 1, 0, &here.gid));
	connect_qp_to(qp, here);
}

int post_send(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *mr, void *bytes, size_t size)
{
	struct ibv_sge sge = { (uintptr_t)bytes, (uint32_t)size, mr->lkey };
	struct ibv_send_wr *bad, wr = { wr_id, NULL, &sge, 1, IBV_WR_SEND, IBV_SEND_SIGNALED };

	return ibv_post_send(qp, &wr, &bad);
}

int post_receive(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *mr, void *bytes,
		 size_t size)
{
	struct ibv_sge sge = { (uintptr_t)bytes, (uint32_t)size, mr->lkey };
	struct ibv_recv_wr *bad, wr = { wr_id, NULL, &sge, 1 };

	return ibv_post_recv(qp, &wr, &bad);
}

struct ibv_wc await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	await(ibv_poll_cq(cq, 1, &wc) == 1);
	return wc;
}

struct loop *open_loop(struct ibv_pd *pd)
{
	struct loop *loop = calloc(1, sizeof(*loop));

	require(loop);
	loop->channel = ibv_create_comp_channel(pd->context);
	loop->cq = ibv_create_cq(pd->context, 4 * QUEUE_DEPTH, NULL, loop->channel, 0);
	loop->mr = ibv_reg_mr(pd, loop, sizeof(*loop), EVERY_RIGHT);
	require(loop->channel && loop->cq && loop->mr);
	loop->sender = new_qp(pd, loop->cq);
	loop->receiver = new_qp(pd, loop->cq);
	connect_qp(loop->sender, loop->receiver->qp_num, BUSY_HOST_TIMEOUT);
	connect_qp(loop->receiver, loop->sender->qp_num, BUSY_HOST_TIMEOUT);
	return loop;
}

void use_loop(struct loop *loop)
{
	static uint32_t last_key;
	uint32_t key = __atomic_add_fetch(&last_key, 1, __ATOMIC_RELAXED);

	write_pattern(loop->out, LOOP_BYTES, key);
	require(!post_receive(loop->receiver, 0, loop->mr, loop->in, LOOP_BYTES));
	require(!post_send(loop->sender, 0, loop->mr, loop->out, LOOP_BYTES));
	for (int i = 0; i < 2; i++)
		require(await_completion(loop->cq).status == IBV_WC_SUCCESS);
	require(has_pattern(loop->in, LOOP_BYTES, key));
}

void close_loop(struct loop *loop)
{
	require(!ibv_destroy_qp(loop->sender) && !ibv_destroy_qp(loop->receiver));
	require(!ibv_destroy_cq(loop->cq) && !ibv_destroy_comp_channel(loop->channel));
	require(!ibv_dereg_mr(loop->mr));
	free(loop);
}

void check_traffic(struct ibv_pd *pd)
{
	struct loop *loop = open_loop(pd);

	use_loop(loop);
	close_loop(loop);
}
