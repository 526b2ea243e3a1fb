/* Jobs for `urnic why` that use --mlx5dv, on the gallery's kit. The argument picks one. */
#include <infiniband/mlx5dv.h>
#include <string.h>
#include <unistd.h>

#include "../../examples/hangs/kit.h"

#define DC_KEY 0x1234

int ranks = 2;

/* Rank 1 waits for a message in its CQ's ring, and sleeps. It `consumes` the entry, or not. */
static void sleep_on_ring(bool consumes)
{
	struct mlx5dv_cq ring = { 0 };

	must(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { .in = cq, .out = &ring } },
			      MLX5DV_OBJ_CQ));

	struct ibv_qp *qp = connect_to(!rank);
	const uint8_t *last_byte = (uint8_t *)ring.buf + ring.cqe_size - 1;

	post_receive(qp);
	barrier();
	if (rank == 0) {
		post_send(qp);
		poll_for_ever();
	}
	while (__atomic_load_n(last_byte, __ATOMIC_ACQUIRE) >> 4 == MLX5_CQE_INVALID)
		usleep(1000);
	if (consumes)
		__atomic_store_n(ring.dbrec, htobe32(1), __ATOMIC_RELEASE);
	arrive();
	await_event();
}

static struct ibv_qp *create_dc(struct ibv_pd *pd)
{
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };
	struct ibv_qp_init_attr_ex plan = { .send_cq = cq,
					    .recv_cq = cq,
					    .qp_type = IBV_QPT_DRIVER,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = pd };
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC };

	if (rank == 0) {
		plan.cap = (struct ibv_qp_cap){ .max_send_wr = DEPTH, .max_send_sge = 1 };
		plan.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		plan.send_ops_flags = IBV_QP_EX_WITH_SEND;
		dc.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
	} else {
		plan.srq = ibv_create_srq(pd, &shared);
		dc.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
		dc.dc_init_attr.dct_access_key = DC_KEY;
	}
	return mlx5dv_create_qp(context, &plan, &dc);
}

/* Rank 0's initiator sends to rank 1's target, whose SRQ is empty. */
static void send_by_dc(void)
{
	struct connection plain = meet(!rank);
	struct ibv_qp_attr attr = plain.attr;
	struct ibv_qp *qp = create_dc(plain.qp->pd);

	must(qp && !ibv_modify_qp(qp, &attr,
				  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					  (rank ? IBV_QP_ACCESS_FLAGS : 0)));
	attr.qp_state = IBV_QPS_RTR;
	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV |
				    (rank ? IBV_QP_MIN_RNR_TIMER : 0)));

	uint32_t target = swap_numbers(!rank, qp->qp_num);

	if (rank == 1)
		poll_for_ever();
	attr.qp_state = IBV_QPS_RTS;
	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));

	struct ibv_ah *ah = ibv_create_ah(qp->pd, &attr.ah_attr);
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(qp);

	must(ah && batch);
	ibv_wr_start(batch);
	ibv_wr_send(batch);
	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(batch), ah, target, DC_KEY);
	ibv_wr_set_sge_list(batch, 0, NULL);
	must(!ibv_wr_complete(batch));
	poll_for_ever();
}

void run_rank(void)
{
	if (!strcmp(argument, "dc"))
		send_by_dc();
	else
		sleep_on_ring(!strcmp(argument, "consumes"));
}
