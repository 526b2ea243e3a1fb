/* Starts the ranks, in a lab one on each host, and lets them find each other on a shared page. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "kit.h"

#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_RANKS 64
#define BOARD_VARIABLE "HANGS_BOARD"
#define FIRST_PSN 0x1000
#define PORT 7471

static struct board {
	atomic_int arrived, at_barrier;
	union ibv_gid gids[MAX_RANKS];
	uint16_t lids[MAX_RANKS];
	/* What one rank has told another. That one is at most one meeting behind. */
	struct card {
		atomic_int meetings;
		uint32_t qpns[2];
	} cards[MAX_RANKS][MAX_RANKS];
} * board;

int rank;
const char *argument;
struct ibv_context *context;
struct ibv_comp_channel *channel;
struct ibv_cq *cq;

static struct ibv_pd *pd;
static struct ibv_mr *mr;
static char buffer[SIZE];

void give_up(const char *step)
{
	fprintf(stderr, "rank %d: %s is false: %m\n", rank, step);
	exit(2);
}

static void await_count(const atomic_int *count, int least)
{
	for (useconds_t nap = 20; *count < least; nap += nap < 10000 ? nap / 4 : 0)
		usleep(nap);
}

void barrier(void)
{
	static int passed;

	board->at_barrier++;
	await_count(&board->at_barrier, ++passed * ranks);
}

void arrive(void)
{
	board->arrived++;
}

bool in_lab(void)
{
	return !access("/dev/.lab", F_OK);
}

void fault(const char *format, ...)
{
	char command[128] = "urnic fault ";
	va_list words;

	va_start(words, format);
	vsnprintf(command + strlen(command), sizeof(command) - strlen(command), format, words);
	va_end(words);
	must(system(command) == 0);
}

static struct ibv_qp_init_attr plan_qp(struct ibv_cq *its_cq)
{
	return (struct ibv_qp_init_attr){ .send_cq = its_cq,
					  .recv_cq = its_cq,
					  .cap = { .max_send_wr = DEPTH,
						   .max_recv_wr = DEPTH,
						   .max_send_sge = 1,
						   .max_recv_sge = 1 },
					  .qp_type = IBV_QPT_RC };
}

uint32_t swap_numbers(int peer, uint32_t qpn)
{
	struct card *mine = &board->cards[rank][peer], *theirs = &board->cards[peer][rank];
	int meeting = mine->meetings + 1;

	mine->qpns[meeting % 2] = qpn;
	mine->meetings = meeting;
	await_count(&theirs->meetings, meeting);
	return theirs->qpns[meeting % 2];
}

struct connection meet(int peer)
{
	struct ibv_qp_init_attr plan = plan_qp(cq);

	if (!strcmp(argument, "uc"))
		plan.qp_type = IBV_QPT_UC;

	struct ibv_qp *qp = ibv_create_qp(pd, &plan);

	must(qp);

	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_1024,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.dest_qp_num = swap_numbers(peer, qp->qp_num),
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .grh = { .dgid = board->gids[peer], .hop_limit = 1 },
			     .dlid = board->lids[peer],
			     .is_global = 1,
			     .port_num = 1 },
		.min_rnr_timer = 28,
		.port_num = 1,
		.timeout = strcmp(argument, "patient") != 0 ? 12 : 0,
		.retry_cnt = 3,
		.rnr_retry = 7,
	};

	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	return (struct connection){ .qp = qp, .attr = attr };
}

struct ibv_qp *bring_up(struct connection connection)
{
	int to_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int to_rts = IBV_QP_STATE | IBV_QP_SQ_PSN;

	if (connection.qp->qp_type == IBV_QPT_RC) {
		to_rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		to_rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			  IBV_QP_MAX_QP_RD_ATOMIC;
	}
	connection.attr.qp_state = IBV_QPS_RTR;
	must(!ibv_modify_qp(connection.qp, &connection.attr, to_rtr));
	connection.attr.qp_state = IBV_QPS_RTS;
	must(!ibv_modify_qp(connection.qp, &connection.attr, to_rts));
	return connection.qp;
}

struct ibv_qp *connect_to(int peer)
{
	return bring_up(meet(peer));
}

int post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned int flags)
{
	struct ibv_sge sge = { .addr = (uintptr_t)buffer, .length = SIZE, .lkey = mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = 1, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags
	};

	return ibv_post_send(qp, &wr, &bad);
}

void post_send(struct ibv_qp *qp)
{
	must(!post(qp, IBV_WR_SEND, IBV_SEND_SIGNALED));
}

void post_receive(struct ibv_qp *qp)
{
	struct ibv_sge sge = { .addr = (uintptr_t)buffer, .length = SIZE, .lkey = mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = 2, .sg_list = &sge, .num_sge = 1 };

	must(!ibv_post_recv(qp, &wr, &bad));
}

void await_completion(void)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) < 1)
		if (strcmp(argument, "spinning") != 0)
			usleep(50000);
}

void await_event(void)
{
	struct ibv_cq *which;
	void *its_context;

	must(!ibv_get_cq_event(channel, &which, &its_context));
}

void poll_for_ever(void)
{
	arrive();
	for (;;)
		await_completion();
}

void sleep_for_ever(void)
{
	arrive();
	for (;;)
		pause();
}

struct rdma_cm_id *cm_await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	must(!rdma_get_cm_event(id->channel, &event) && event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

void cm_create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr plan = plan_qp(NULL);

	must(!rdma_create_qp(id, NULL, &plan));
}

struct rdma_cm_id *cm_begin(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *id;

	must(events && !rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	if (rank == 1)
		must(!rdma_bind_addr(id, (struct sockaddr *)&address) && !rdma_listen(id, 1));
	barrier();
	if (rank == 1)
		return id;
	memcpy(&address.sin_addr, board->gids[1].raw + 12, sizeof(address.sin_addr));
	must(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 10000));
	cm_await(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	must(!rdma_resolve_route(id, 10000));
	cm_await(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_create_qp(id);
	must(!rdma_connect(id, NULL));
	return id;
}

/* On one host, the ranks share out the devices. */
static void open_device(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);
	struct ibv_port_attr port;

	must(count && (context = ibv_open_device(devices[in_lab() ? 0 : rank % count])));
	ibv_free_device_list(devices);
	must((pd = ibv_alloc_pd(context)) && (channel = ibv_create_comp_channel(context)));
	must((cq = ibv_create_cq(context, 4 * DEPTH, NULL, channel, 0)));
	must((mr = ibv_reg_mr(pd, buffer, SIZE, IBV_ACCESS_LOCAL_WRITE)));
	must(!ibv_query_gid(context, 1, 0, &board->gids[rank]) &&
	     !ibv_query_port(context, 1, &port));
	board->lids[rank] = port.lid;
}

static void set_number(const char *variable, int value)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", value);
	setenv(variable, text, 1);
}

static int get_number(const char *variable, int otherwise)
{
	const char *text = getenv(variable);

	return text ? (int)strtol(text, NULL, 10) : otherwise;
}

/* As torchrun does, it tells each its rank in the environment. */
static void start_ranks(void)
{
	char self[PATH_MAX], host[16];

	must(realpath("/proc/self/exe", self));
	set_number("WORLD_SIZE", ranks);
	for (rank = 0; rank < ranks; rank++) {
		set_number("RANK", rank);
		snprintf(host, sizeof(host), "node%d", rank + 1);

		pid_t child = fork();

		must(child >= 0);
		if (child)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (in_lab())
			execlp("urnic", "urnic", "on", host, "--", self, argument, NULL);
		else
			execl(self, self, argument, NULL);
		give_up("exec");
	}
}

int main(int argc, char **argv)
{
	bool launches = !getenv(BOARD_VARIABLE);
	int fd = launches ? memfd_create("board", 0) : get_number(BOARD_VARIABLE, -1);

	argument = argc > 1 ? argv[1] : "";
	ranks = get_number("WORLD_SIZE", ranks);
	must(ranks <= MAX_RANKS && !ftruncate(fd, sizeof(*board)));
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	must(board != MAP_FAILED);
	if (launches) {
		set_number(BOARD_VARIABLE, fd);
		start_ranks();
		await_count(&board->arrived, ranks);
		puts("The ranks have gone as far as they will. Ask `urnic why`.");
		fflush(stdout);
		while (wait(NULL) > 0)
			;
		return 0;
	}
	rank = get_number("RANK", 0);
	open_device();
	barrier();
	run_rank();
	return 0;
}
