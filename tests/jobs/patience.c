/*
 * patience SCENE [COMMAND]...: a requester whose peer is busy, stopped or gone. The peer is this
 * program too, started through COMMAND, which may put it on another host or under a debugger.
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "process/kit.h"

#define MAX_QPS 400
#define BYTES (1 << 20)
/* Below urnic's floor, so that each timeout is as short as it can be. */
#define SHORTEST_TIMEOUT 1
/* Many such timeouts. In a lab, also more than a silent host is waited for. */
#define PAUSE_SECONDS strtod(getenv("PAUSE") ?: "0.3", NULL)

struct side {
	pid_t pid;
	uint32_t qpns[MAX_QPS], rkey;
	uint64_t address;
	union ibv_gid gid;
	bool described, connected;
};

static struct board {
	struct side sides[2]; /* the requester, and its peer */
	int qp_count;
	bool first_is_deaf; /* the peer leaves its first QP in RESET */
	bool finished;
} * board;

static struct ibv_qp *qps[MAX_QPS];
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static uint8_t buffer[BYTES];

#define is_set(flag) __atomic_load_n(&(flag), __ATOMIC_ACQUIRE)
#define set(flag) __atomic_store_n(&(flag), true, __ATOMIC_RELEASE)

static void join(bool is_peer)
{
	struct side *own = &board->sides[is_peer], *other = &board->sides[!is_peer];
	struct ibv_pd *pd = open_pd();

	write_pattern(buffer, BYTES, is_peer);
	cq = ibv_create_cq(pd->context, 2 * MAX_QPS, NULL, NULL, 0);
	mr = ibv_reg_mr(pd, buffer, BYTES, EVERY_RIGHT);
	require(cq && mr && !ibv_query_gid(pd->context, 1, 0, &own->gid));
	for (int i = 0; i < board->qp_count; i++) {
		qps[i] = new_qp(pd, cq);
		own->qpns[i] = qps[i]->qp_num;
	}
	own->pid = getpid();
	own->rkey = mr->rkey;
	own->address = (uintptr_t)buffer;
	set(own->described);
	await(is_set(other->described));
	/* The network may lose packets for real. A ring must cost no retry at all. */
	for (int i = is_peer && board->first_is_deaf; i < board->qp_count; i++)
		connect_qp_to(qps[i], (struct far_end){ .gid = other->gid,
							.qpn = other->qpns[i],
							.timeout = SHORTEST_TIMEOUT,
							.retry_cnt = on_network() ? 3 : 0 });
	set(own->connected);
	await(is_set(other->connected));
}

static void post(int index, enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = { .addr = (uintptr_t)buffer, .length = BYTES, .lkey = mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = (uint64_t)index,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.rdma = { .remote_addr = board->sides[1].address,
						     .rkey = board->sides[1].rkey } };

	require(!ibv_post_send(qps[index], &wr, &bad));
}

static void expect(enum ibv_wc_status status, int count)
{
	while (count--)
		require(await_completion(cq).status == status);
}

static void signal_peer(int number)
{
	require(!kill(board->sides[1].pid, number));
	if (number == SIGSTOP)
		require(waitpid(board->sides[1].pid, NULL, WUNTRACED) > 0);
}

static void expect_silence(void)
{
	usleep((useconds_t)(PAUSE_SECONDS * 1e6));
	require(!ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }));
}

static void read_on_all(void)
{
	for (int i = 0; i < board->qp_count; i++)
		post(i, IBV_WR_RDMA_READ);
}

static void crowd(void)
{
	read_on_all();
	expect(IBV_WC_SUCCESS, board->qp_count);
	require(has_pattern(buffer, BYTES, 1));
}

/* With so many QPs, a lab's socket overflows meanwhile. */
static void stopped(void)
{
	signal_peer(SIGSTOP);
	for (int i = 0; i < board->qp_count; i++)
		post(i, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
	expect_silence();
	signal_peer(SIGCONT);
	expect(IBV_WC_SUCCESS, board->qp_count);
}

/* The peer has taken the requests, and stops with their responses still to send. */
static void stopped_midway(void)
{
	read_on_all();
	expect(IBV_WC_SUCCESS, 1);
	signal_peer(SIGSTOP);
	usleep((useconds_t)(PAUSE_SECONDS * 1e6));
	signal_peer(SIGCONT);
	expect(IBV_WC_SUCCESS, board->qp_count - 1);
	require(has_pattern(buffer, BYTES, 1));
}

/* The shell command in $MISHAP ends the waiting. It gets the peer's pid as $PEER. */
static void mishap(void)
{
	char pid[16];

	snprintf(pid, sizeof(pid), "%d", board->sides[1].pid);
	setenv("PEER", pid, true);
	signal_peer(SIGSTOP);
	read_on_all();
	expect_silence();
	require(getenv("MISHAP") && !system(getenv("MISHAP"))); /* NOLINT(cert-env33-c) */
	expect(IBV_WC_RETRY_EXC_ERR, board->qp_count);
}

/* A rule of --fault loses the requests, so the stop is no excuse. */
static void lost(void)
{
	signal_peer(SIGSTOP);
	read_on_all();
	expect(IBV_WC_RETRY_EXC_ERR, board->qp_count);
}

/* One QP gets no answer, while the others keep the link full. */
static void deaf(void)
{
	double began = clock_seconds();
	struct ibv_wc wc;

	read_on_all();
	while ((wc = await_completion(cq)).wr_id) {
		require(wc.status == IBV_WC_SUCCESS && clock_seconds() - began < PATIENCE_SECONDS);
		post((int)wc.wr_id, IBV_WR_RDMA_READ);
	}
	require(wc.status == IBV_WC_RETRY_EXC_ERR);
}

/* The peer's debugger makes a file once the peer has stopped, and goes on when that is gone. */
static void debugged(void)
{
	const char *path = getenv("AT_BREAKPOINT");

	require(path);
	await(!access(path, F_OK));
	crowd();
	require(!unlink(path));
}

static __attribute__((noinline)) void place_for_a_breakpoint(void)
{
	__asm__ volatile("");
}

static int serve(int fd)
{
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(board != MAP_FAILED);
	join(true);
	place_for_a_breakpoint();
	await(is_set(board->finished));
	_exit(EXIT_SUCCESS);
}

static pid_t start_peer(char *program, char **command, int words)
{
	char *arguments[64] = { NULL }, number[16];
	int fd = memfd_create("board", 0);

	require(words < 62 && !ftruncate(fd, sizeof(*board)));
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(board != MAP_FAILED);
	memcpy(arguments, command, (size_t)words * sizeof(*command));
	arguments[words] = program;
	snprintf(number, sizeof(number), "%d", fd);

	pid_t child = fork();

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setenv("BOARD", number, true);
		await(__atomic_load_n(&board->qp_count, __ATOMIC_ACQUIRE));
		require(!execvp(*arguments, arguments));
	}
	return child;
}

int main(int count, char **words)
{
	static const struct scene {
		const char *name;
		void (*play)(void);
		int qp_count;
	} scenes[] = { { "crowd", crowd, MAX_QPS },
		       { "stopped", stopped, 64 },
		       { "stopped-midway", stopped_midway, 64 },
		       { "mishap", mishap, 2 },
		       { "lost", lost, 2 },
		       { "deaf", deaf, 16 },
		       { "debugged", debugged, 2 },
		       { NULL } };
	const struct scene *scene = scenes;
	const char *board_fd = getenv("BOARD");

	if (board_fd)
		return serve((int)strtol(board_fd, NULL, 10));
	while (count > 1 && scene->name && strcmp(scene->name, words[1]) != 0)
		scene++;
	require(count > 1 && scene->name);

	pid_t child = start_peer(words[0], words + 2, count - 2);

	board->first_is_deaf = scene->play == deaf;
	__atomic_store_n(&board->qp_count, scene->qp_count, __ATOMIC_RELEASE);
	join(false);
	scene->play();
	set(board->finished);
	kill(board->sides[1].pid, SIGCONT);
	await_child(child);
	_exit(EXIT_SUCCESS);
}
