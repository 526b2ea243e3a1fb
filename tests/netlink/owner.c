/* owner DEVICE IDLE_QPS: makes one object of each kind, prints their numbers, and waits for a
 * signal. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *made(void *object)
{
	if (!object) {
		perror("owner");
		exit(1);
	}
	return object;
}

static struct ibv_qp *make_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq,
			      enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .cap = { 1, 1, 1, 1 }, .qp_type = type
	};

	return made(ibv_create_qp(pd, &init));
}

static int connect_to(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_1024,
		.rq_psn = 111,
		.sq_psn = 222,
		.dest_qp_num = peer,
		.ah_attr = { .grh.hop_limit = 1, .is_global = 1, .port_num = 1 },
		.port_num = 1
	};
	int failed = ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid);

	failed |= ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	attr.qp_state = IBV_QPS_RTR;
	failed |= ibv_modify_qp(qp, &attr,
				IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					IBV_QP_RQ_PSN);
	attr.qp_state = IBV_QPS_RTS;
	return failed | ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

/* An XRC SRQ and a tag matching one, on a CQ of their own. */
static void make_other_srqs(struct ibv_pd *pd)
{
	struct ibv_xrcd_init_attr domain = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1
	};
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = 4, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_XRCD,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = made(ibv_open_xrcd(pd->context, &domain)),
		.cq = made(ibv_create_cq(pd->context, 7, NULL, NULL, 0)),
		.tm_cap = { .max_num_tags = 1, .max_ops = 1 },
	};

	made(ibv_create_srq_ex(pd->context, &init));
	init.srq_type = IBV_SRQT_TM;
	init.comp_mask ^= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_TM;
	made(ibv_create_srq_ex(pd->context, &init));
}

int main(int argc, char **argv)
{
	static char buffer[12345];
	struct ibv_device **devices = made(ibv_get_device_list(NULL));

	if (argc < 3)
		return 2;

	struct ibv_context *context = made(ibv_open_device(devices[strtol(argv[1], NULL, 10)]));
	struct ibv_pd *pd = made(ibv_alloc_pd(context));
	/* Its objects must be listed under the PD. */
	struct ibv_pd *parent =
		made(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ pd }));
	struct ibv_cq *cq = made(ibv_create_cq(context, 100, NULL, NULL, 0));
	struct ibv_mr *mr =
		made(ibv_reg_mr(parent, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE));
	struct ibv_srq *srq =
		made(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	struct ibv_qp *rc = make_qp(pd, cq, srq, IBV_QPT_RC),
		      *ud = make_qp(pd, cq, srq, IBV_QPT_UD);
	struct ibv_qp *uc = make_qp(parent, cq, NULL, IBV_QPT_UC);

	if (argc > 3)
		make_other_srqs(pd);
	if (connect_to(uc, rc->qp_num))
		return 1;
	for (long left = strtol(argv[2], NULL, 10); left > 0; left--)
		make_qp(pd, cq, left % 2 ? srq : NULL, IBV_QPT_RC);
	printf("%d %u %u %u %d %#x\n", getpid(), rc->qp_num, ud->qp_num, uc->qp_num, cq->cqe,
	       mr->rkey);
	fflush(stdout);
	return pause();
}
