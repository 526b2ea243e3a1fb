/* Making CQs and QPs with the card's own attributes. */
#include "mlx5/front.h"
#include "verbs/qp.h"
#include "verbs/qp_attr.h"

/* Small messages always go to their buffers, which either choice allows. */
#define SCATTER_FLAGS \
	(MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE)
#define QP_MASKS                                                                  \
	(MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DC | \
	 MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS)
#define CQ_MASKS                                                                    \
	(MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE | MLX5DV_CQ_INIT_ATTR_MASK_FLAGS | \
	 MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE)

static int check_cq(const struct mlx5dv_cq_init_attr *attr)
{
	if (attr->comp_mask & ~(uint64_t)CQ_MASKS)
		return refuse(EINVAL, "mlx5dv_create_cq refused: unknown comp_mask");
	if (attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE && attr->cqe_size != 64 &&
	    attr->cqe_size != 128)
		return refuse(EINVAL,
			      "mlx5dv_create_cq refused: cqe_size is %u, and must be 64 or 128",
			      attr->cqe_size);
	if (attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE)
		return refuse(EINVAL, "mlx5dv_create_cq refused: the device compresses no CQEs");
	if (attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS && attr->flags)
		return refuse(EINVAL, "mlx5dv_create_cq refused: the device has no flags %#x",
			      attr->flags);
	return 0;
}

EXPORT struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context,
					  struct ibv_cq_init_attr_ex *cq_attr,
					  struct mlx5dv_cq_init_attr *mlx5_cq_attr)
{
	const struct mlx5dv_cq_init_attr *attr =
		mlx5_cq_attr ? mlx5_cq_attr : &(struct mlx5dv_cq_init_attr){ .comp_mask = 0 };
	int err = direct_check(__func__, context) ?: check_cq(attr);
	struct ibv_cq_ex *cq = err ? null_with(err) : ibv_create_cq_ex(context, cq_attr);

	if (cq)
		to_verbs_cq(cq)->wide_entries =
			attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE &&
			attr->cqe_size == 128;
	return cq;
}

static int check_qp(const struct mlx5dv_qp_init_attr *attr)
{
	uint32_t flags =
		attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS ? attr->create_flags : 0;

	if (attr->comp_mask & ~(uint64_t)QP_MASKS)
		return refuse(EINVAL, "mlx5dv_create_qp refused: unknown comp_mask");
	if (flags & ~SCATTER_FLAGS)
		return refuse(EOPNOTSUPP,
			      "mlx5dv_create_qp refused: create_flags %#x are not supported",
			      flags & ~SCATTER_FLAGS);
	if (flags == SCATTER_FLAGS)
		return refuse(
			EINVAL,
			"mlx5dv_create_qp refused: it both allows and disables scatter to CQE");
	if (attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS)
		return refuse(EOPNOTSUPP,
			      "mlx5dv_create_qp refused: a DC initiator has no streams");
	if (attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS && attr->send_ops_flags)
		return refuse(EOPNOTSUPP,
			      "mlx5dv_create_qp refused: send_ops_flags %#llx are not supported",
			      (unsigned long long)attr->send_ops_flags);
	return 0;
}

/* Its other attributes are those of an RC QP. */
static int plan_dc(struct qp_plan *plan, const struct ibv_context *context,
		   const struct ibv_qp_init_attr_ex *attr, const struct mlx5dv_dc_init_attr *dc)
{
	struct ibv_qp_init_attr_ex as_rc = *attr;

	if (attr->qp_type != IBV_QPT_DRIVER)
		return refuse(EINVAL,
			      "mlx5dv_create_qp refused: a DC QP has the type IBV_QPT_DRIVER");
	as_rc.qp_type = IBV_QPT_RC;

	int err = plan_from_attr(plan, context, &as_rc);

	if (err)
		return err;
	if (dc->dc_type == MLX5DV_DCTYPE_DCI) {
		plan->kind = QP_DC_INITIATOR;
		plan->recv_cq = NULL;
		plan->srq = NULL;
		plan->cap.max_recv_wr = plan->cap.max_recv_sge = 0;
		return 0;
	}
	if (dc->dc_type != MLX5DV_DCTYPE_DCT || !plan->srq || plan->lists_ops)
		return refuse(
			EINVAL,
			"mlx5dv_create_qp refused: a DC QP is an initiator, or a target that has an SRQ and sends nothing");
	*plan = (struct qp_plan){ .kind = QP_DC_TARGET,
				  .pd = plan->pd,
				  .recv_cq = plan->recv_cq,
				  .srq = plan->srq,
				  .dc_key = dc->dct_access_key };
	return 0;
}

EXPORT struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *qp_attr,
				       struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
	const struct mlx5dv_qp_init_attr *attr =
		mlx5_qp_attr ? mlx5_qp_attr : &(struct mlx5dv_qp_init_attr){ .comp_mask = 0 };
	struct qp_plan plan;
	int err = direct_check(__func__, context) ?: check_qp(attr);

	if (err)
		return null_with(err);
	if (attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC)
		err = plan_dc(&plan, context, qp_attr, &attr->dc_init_attr);
	else
		err = plan_from_attr(&plan, context, qp_attr);
	if (err)
		return null_with(err);

	struct ibv_qp *qp =
		verbs_create_qp(context, &plan, qp_attr->qp_context,
				qp_attr->comp_mask & IBV_QP_INIT_ATTR_PD ? qp_attr->pd : NULL);

	if (qp && plan.send_cq)
		qp_attr->cap = to_qp(qp)->cap;
	return qp;
}
