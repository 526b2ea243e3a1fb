/* Connects a QP to itself, WRITEs through it, and compares the bytes. */
#include "cli/selftest.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "abi/subnet.h"
#include "base/sys.h"

#define WRITE_BYTES (1 << 20)
#define ACK_TIMEOUT_67_MS 14
#define ROUNDS 64
#define PATIENCE (10 * SECOND)
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

/* The command does not link the library, so that it can say what is wrong with it. */
#define VERB(name) ((__typeof__(name) *)dlsym(selftest->library, #name))

struct selftest {
	void *library;
	struct ibv_context *context;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

static uint8_t memory[2 * WRITE_BYTES];

static bool connect_to_itself(const struct selftest *selftest)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = { .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = selftest->qp->qp_num,
				    .qp_access_flags = RIGHTS,
				    .ah_attr = { .dlid = 1, .is_global = 1, .port_num = 1 },
				    .port_num = 1,
				    .timeout = ACK_TIMEOUT_67_MS,
				    .retry_cnt = 7 };
	int err = VERB(ibv_query_gid)(selftest->context, 1, 0, &attr.ah_attr.grh.dgid);

	if (in_subnet())
		attr.ah_attr.dlid = port_source_lid(subnet_port(0), 0);
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS && !err; attr.qp_state++)
		err = VERB(ibv_modify_qp)(selftest->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	return !err;
}

static const char *set_up(struct selftest *selftest)
{
	struct ibv_device **list = VERB(ibv_get_device_list)(NULL);

	selftest->context = list ? VERB(ibv_open_device)(list[0]) : NULL;
	VERB(ibv_free_device_list)(list);
	if (!selftest->context)
		return "open the device";

	struct ibv_pd *pd = VERB(ibv_alloc_pd)(selftest->context);

	selftest->mr = pd ? VERB(ibv_reg_mr)(pd, memory, sizeof(memory), RIGHTS) : NULL;
	if (!selftest->mr)
		return "register memory";
	selftest->cq = VERB(ibv_create_cq)(selftest->context, 1, NULL, NULL, 0);

	struct ibv_qp_init_attr init = {
		.send_cq = selftest->cq,
		.recv_cq = selftest->cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1
	};

	selftest->qp = selftest->cq ? VERB(ibv_create_qp)(pd, &init) : NULL;
	if (!selftest->qp)
		return "create a QP";
	return connect_to_itself(selftest) ? NULL : "connect the QP";
}

static const char *write_once(const struct selftest *selftest)
{
	struct ibv_sge sge = { (uintptr_t)memory, WRITE_BYTES, selftest->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma = { sge.addr + WRITE_BYTES, selftest->mr->rkey } };
	struct ibv_wc wc = { .status = IBV_WC_GENERAL_ERR };
	nanos began = sys_now();

	errno = ibv_post_send(selftest->qp, &wr, &bad);
	if (errno)
		return "post a WRITE";
	while (!ibv_poll_cq(selftest->cq, 1, &wc) && sys_now() - began < PATIENCE)
		;
	errno = EIO;
	return wc.status ? "complete a WRITE" : NULL;
}

const char *selftest_transfer(void *library, double *gbps)
{
	struct selftest own = { library }, *selftest = &own;
	const char *failed = set_up(selftest);
	uint64_t seed = 1;

	for (size_t at = 0; at < WRITE_BYTES; at++)
		memory[at] = (uint8_t)next_random(&seed);

	nanos began = sys_now();

	for (int round = 0; round < ROUNDS && !failed; round++)
		failed = write_once(selftest);
	*gbps = 8.0 * WRITE_BYTES * ROUNDS / (double)(sys_now() - began);
	if (!failed && memcmp(memory, memory + WRITE_BYTES, WRITE_BYTES) != 0)
		failed = "deliver the same bytes";

	int err = errno;

	if (selftest->context)
		VERB(ibv_close_device)(selftest->context);
	errno = err;
	return failed;
}
