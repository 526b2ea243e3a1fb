#include "dc.h"

static void step(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	rig.attr.qp_state = state;
	assert_ok(ibv_modify_qp(qp, &rig.attr, IBV_QP_STATE | mask));
}

struct ibv_qp *new_target(struct ibv_srq *srq, uint64_t key)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_DRIVER,
					    .pd = rig.pd,
					    .send_cq = b.cq,
					    .recv_cq = b.cq,
					    .srq = srq,
					    .comp_mask = IBV_QP_INIT_ATTR_PD };
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					  .dc_init_attr = { .dc_type = MLX5DV_DCTYPE_DCT,
							    .dct_access_key = key } };
	struct ibv_qp *qp = mlx5dv_create_qp(rig.context, &init, &dc);

	assert_non_null(qp);
	step(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	step(qp, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
	return qp;
}

void bring_up_initiator(struct ibv_qp *qp)
{
	step(qp, IBV_QPS_RESET, 0);
	step(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
	step(qp, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU);
	step(qp, IBV_QPS_RTS,
	     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		     IBV_QP_MAX_QP_RD_ATOMIC);
}

struct ibv_qp *new_initiator(void)
{
	struct ibv_qp_init_attr_ex init = rig.init;
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					  .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI };

	init.qp_type = IBV_QPT_DRIVER;
	init.send_cq = init.recv_cq = a.cq;

	struct ibv_qp *qp = mlx5dv_create_qp(rig.context, &init, &dc);

	assert_non_null(qp);
	bring_up_initiator(qp);
	return qp;
}
