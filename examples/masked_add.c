/*
 * Adds to two 32-bit counters in one remote word, with no carry from one to the other.
 * The QP is connected to itself, so that one process is both ends.
 *
 *   cc masked_add.c -o masked_add -lurnic -libverbs && urnic run -- ./masked_add
 */
#include <infiniband/urnicdv.h>
#include <stdio.h>
#include <stdlib.h>

#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

static void must(bool ok, const char *step)
{
	if (!ok) {
		perror(step);
		exit(1);
	}
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.qp_access_flags = RIGHTS,
		.ah_attr = { .grh.hop_limit = 1, .is_global = 1, .port_num = 1 },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.port_num = 1,
		.timeout = 14,
		.retry_cnt = 7,
	};

	must(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "query_gid");
	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	     "INIT");
	attr.qp_state = IBV_QPS_RTR;
	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER),
	     "RTR");
	attr.qp_state = IBV_QPS_RTS;
	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
	     "RTS");
}

int main(void)
{
	/* The counters, the low one about to wrap; and room for their old value. */
	static uint64_t words[2] = { 7ULL << 32 | UINT32_MAX };
	struct ibv_device **devices = ibv_get_device_list(NULL);

	must(devices && devices[0] && urnicdv_is_supported(devices[0]), "find urnic");
	struct ibv_context *context = ibv_open_device(devices[0]);
	must(context, "open_device");
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	must(pd && cq, "alloc_pd, create_cq");
	struct ibv_mr *mr = ibv_reg_mr(pd, words, sizeof(words), RIGHTS);
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
	must(mr && qp, "reg_mr, create_qp");
	connect_to_itself(qp);

	/* Bits 31 and 63 are the top bits of the two fields. */
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(qp);
	ibv_wr_start(batch);
	batch->wr_flags = IBV_SEND_SIGNALED;
	urnicdv_wr_masked_fetch_add(batch, mr->rkey, (uintptr_t)&words[0], 1ULL << 32 | 1,
				    1ULL << 63 | 1ULL << 31);
	ibv_wr_set_sge(batch, mr->lkey, (uintptr_t)&words[1], sizeof(words[1]));
	must(!ibv_wr_complete(batch), "wr_complete");

	struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	must(wc.status == IBV_WC_SUCCESS, "the atomic");
	printf("counters: %u %u\n", (uint32_t)words[0], (uint32_t)(words[0] >> 32));

	ibv_close_device(context);
	ibv_free_device_list(devices);
	return 0;
}
