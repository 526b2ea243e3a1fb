#include "kit.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define ROUNDS 16
#define DEPTH 16
#define AREA (4 * SIZE)
#define RIGHTS                                                                       \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct connection first, second;
uint64_t *local, *remote, *relaxed;

static struct ibv_pd *pd;
static struct ibv_mr *regions[3];
static uint64_t last_id;

static void require(bool condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "%s failed\n", what);
	exit(2);
}

static const struct ibv_mr *region_of(const void *address)
{
	for (int i = 0; i < 2; i++)
		if ((uintptr_t)address - (uintptr_t)regions[i]->addr < AREA)
			return regions[i];
	return regions[2];
}

void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned int flags, void *buffer,
	  uint32_t size, void *target)
{
	struct ibv_sge sge = { (uintptr_t)buffer, size, region_of(buffer)->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = ++last_id,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = flags,
		.wr.rdma = { (uintptr_t)target, region_of(target)->rkey },
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = region_of(target)->rkey;
	}
	require(!ibv_post_send(qp, &wr, &bad), "ibv_post_send");
}

void post_receive(struct ibv_qp *qp, void *buffer, uint32_t size)
{
	struct ibv_sge sge = { (uintptr_t)buffer, size, region_of(buffer)->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = ++last_id, .sg_list = &sge, .num_sge = 1 };

	require(!ibv_post_recv(qp, &wr, &bad), "ibv_post_recv");
}

bool poll_once(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count = ibv_poll_cq(cq, 1, &wc);

	require(!count || (count == 1 && wc.status == IBV_WC_SUCCESS), "a request");
	return count;
}

/* On a busy machine a thread that spins or yields loses its core for longer than any race lasts. */
static void pause_briefly(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 1000 }, NULL);
}

void await_send(struct ibv_qp *qp)
{
	while (!poll_once(qp->send_cq))
		pause_briefly();
}

void await_receive(struct ibv_qp *qp)
{
	while (!poll_once(qp->recv_cq))
		pause_briefly();
}

void await_value(const uint64_t *word, uint64_t value)
{
	while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != value)
		pause_briefly();
}

void fill(uint64_t *buffer, uint64_t value)
{
	for (size_t i = 0; i < WORDS; i++)
		buffer[i] = value;
}

bool holds(const uint64_t *buffer, uint64_t value)
{
	for (size_t i = 0; i < WORDS; i++)
		if (buffer[i] != value)
			return false;
	return true;
}

static void move(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	require(!ibv_modify_qp(qp, attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

static void connect_to(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.qp_access_flags = RIGHTS,
		.ah_attr = { .grh.hop_limit = 1, .is_global = 1, .port_num = 1 },
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 1,
		.port_num = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	require(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	move(qp, &attr, IBV_QPS_RESET, 0);
	move(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(qp, &attr, IBV_QPS_RTR,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move(qp, &attr, IBV_QPS_RTS,
	     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		     IBV_QP_MAX_QP_RD_ATOMIC);
}

void reconnect(const struct connection *connection)
{
	connect_to(connection->sender, connection->receiver);
	connect_to(connection->receiver, connection->sender);
}

static struct ibv_qp *open_qp(void)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0),
		.recv_cq = ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0),
		.cap = { DEPTH, DEPTH, 1, 1, sizeof(uint64_t) },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	require(qp, "ibv_create_qp");
	return qp;
}

static void close_qp(struct ibv_qp *qp)
{
	struct ibv_cq *send_cq = qp->send_cq, *recv_cq = qp->recv_cq;

	require(!ibv_destroy_qp(qp) && !ibv_destroy_cq(send_cq) && !ibv_destroy_cq(recv_cq),
		"ibv_destroy_qp");
}

static uint64_t *open_area(int index, unsigned int access)
{
	regions[index] = ibv_reg_mr(pd, calloc(1, AREA), AREA, RIGHTS | access);
	require(regions[index], "ibv_reg_mr");
	return regions[index]->addr;
}

static void set_up(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	require(context, "ibv_open_device");
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(context);
	require(pd, "ibv_alloc_pd");
	local = open_area(0, 0);
	remote = open_area(1, 0);
	relaxed = open_area(2, IBV_ACCESS_RELAXED_ORDERING);
	first.sender = open_qp();
	first.receiver = open_qp();
	second.sender = open_qp();
	second.receiver = open_qp();
	reconnect(&first);
	reconnect(&second);
}

static void tear_down(void)
{
	struct ibv_context *context = pd->context;

	close_qp(first.sender);
	close_qp(first.receiver);
	close_qp(second.sender);
	close_qp(second.receiver);
	for (int i = 0; i < 3; i++)
		require(!ibv_dereg_mr(regions[i]), "ibv_dereg_mr");
	require(!ibv_dealloc_pd(pd) && !ibv_close_device(context), "ibv_close_device");
}

int main(int argc, char **argv)
{
	bool correct = argc == 2 && !strcmp(argv[1], "correct");
	uint64_t round = 1;

	if (!correct && (argc != 2 || strcmp(argv[1], "racy") != 0)) {
		fprintf(stderr, "usage: %s racy|correct\n", argv[0]);
		return 2;
	}
	set_up();
	while (round <= ROUNDS && run_round(round, correct))
		round++;
	tear_down();
	puts(round > ROUNDS ? "the data was right" : "the data was wrong");
	return round <= ROUNDS;
}
