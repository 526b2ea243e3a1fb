/* Making CQs and QPs with the card's own attributes. */
#include "mlx5/batch.h"
#include "mlx5/front.h"
#include "objects/qp.h"
#include "verbs/qp.h"
#include "verbs/qp_attr.h"

/* Small messages always go to their buffers, which either choice allows. */
#define SCATTER_FLAGS \
	(MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE)
/* MLX5DV_QP_CREATE_OOO_DP, which is newer than our headers. It allows, and demands nothing. */
#define QP_OUT_OF_ORDER (1 << 7)
#define QP_MASKS                                                                  \
	(MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DC | \
	 MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS)
#define CQ_MASKS                                                                    \
	(MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE | MLX5DV_CQ_INIT_ATTR_MASK_FLAGS | \
	 MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE)

static int check_cq(const struct mlx5dv_cq_init_attr *attr)
{
	uint32_t flags = attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	unsigned int format = attr->cqe_comp_res_format;

	if (attr->comp_mask & ~(uint64_t)CQ_MASKS)
		return refuse(EINVAL, "mlx5dv_create_cq refused: unknown comp_mask");
	if (attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE &&
	    (format & ~COMPRESSED_FORMATS || __builtin_popcount(format) != 1))
		return refuse(
			EINVAL,
			"mlx5dv_create_cq refused: cqe_comp_res_format is %#x, and must be one format",
			format);
	if (flags & ~MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD)
		return refuse(EINVAL, "mlx5dv_create_cq refused: the device has no flags %#x",
			      flags);
	return 0;
}

EXPORT struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context,
					  struct ibv_cq_init_attr_ex *cq_attr,
					  struct mlx5dv_cq_init_attr *mlx5_cq_attr)
{
	const struct mlx5dv_cq_init_attr *attr =
		mlx5_cq_attr ? mlx5_cq_attr : &(struct mlx5dv_cq_init_attr){ .comp_mask = 0 };
	bool sized = attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
	int err = direct_check(__func__, context) ?: check_cq(attr);

	if (!err && sized && !attr->cqe_size)
		err = refuse(EINVAL, "mlx5dv_create_cq refused: cqe_size is 0");

	struct ibv_cq_ex *cq = err ? null_with(err)
				   : verbs_create_cq(context, cq_attr, sized ? attr->cqe_size : 0);

	/* Padding only spares a card's bus a partial line. Nobody reads it. */
	if (!cq || !(attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS && attr->flags) ||
	    to_verbs_cq(cq)->wide_entries)
		return cq;
	ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
	return refuse_null(EINVAL, "mlx5dv_create_cq refused: only a CQE of 128 bytes is padded");
}

static uint64_t direct_ops(const struct mlx5dv_qp_init_attr *attr)
{
	return attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS ? attr->send_ops_flags : 0;
}

static int check_qp(enum ibv_qp_type type, const struct mlx5dv_qp_init_attr *attr)
{
	uint32_t flags =
		attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS ? attr->create_flags : 0;

	if (attr->comp_mask & ~(uint64_t)QP_MASKS)
		return refuse(EINVAL, "mlx5dv_create_qp refused: unknown comp_mask");
	if (flags & ~(SCATTER_FLAGS | QP_OUT_OF_ORDER))
		return refuse(EOPNOTSUPP,
			      "mlx5dv_create_qp refused: create_flags %#x are not supported",
			      flags & ~(SCATTER_FLAGS | QP_OUT_OF_ORDER));
	if ((flags & SCATTER_FLAGS) == SCATTER_FLAGS)
		return refuse(
			EINVAL,
			"mlx5dv_create_qp refused: it both allows and disables scatter to CQE");
	if (flags & QP_OUT_OF_ORDER && type == IBV_QPT_RAW_PACKET)
		return refuse(EOPNOTSUPP,
			      "mlx5dv_create_qp refused: a raw packet QP places its data in order");
	if (attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS &&
	    !(attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC &&
	      attr->dc_init_attr.dc_type == MLX5DV_DCTYPE_DCI))
		return refuse(EINVAL, "mlx5dv_create_qp refused: only a DC initiator has streams");
	if (direct_ops(attr) & ~DIRECT_OPS ||
	    (direct_ops(attr) && type != IBV_QPT_RC && type != IBV_QPT_DRIVER &&
	     type != IBV_QPT_UD && type != IBV_QPT_UC))
		return refuse(EOPNOTSUPP,
			      "mlx5dv_create_qp refused: this type has no send_ops_flags %#llx",
			      (unsigned long long)direct_ops(attr));
	return 0;
}

static int plan_streams(struct qp_plan *plan, const struct mlx5dv_dci_streams *streams)
{
	if (streams->log_num_concurent > LOG_DC_STREAMS ||
	    streams->log_num_errored > LOG_DC_STREAMS)
		return refuse(EINVAL,
			      "mlx5dv_create_qp refused: a DC initiator has at most %d streams",
			      DC_STREAMS);
	plan->streams.count = 1U << streams->log_num_concurent;
	plan->streams.most_failed = 1U << streams->log_num_errored;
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
	int err = direct_check(__func__, context) ?: check_qp(qp_attr->qp_type, attr);

	if (err)
		return null_with(err);
	if (attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC)
		err = plan_dc(&plan, context, qp_attr, &attr->dc_init_attr);
	else
		err = plan_from_attr(&plan, context, qp_attr);
	if (!err && attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS)
		err = plan_streams(&plan, &attr->dc_init_attr.dci_streams);
	if (err)
		return null_with(err);
	plan.lists_ops |= direct_ops(attr) != 0;
	/* libmlx5 takes any request that fits the QP's entries, and none is smaller than a send. */
	if (plan.lists_ops)
		plan.send_ops_flags |= IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
				       IBV_QP_EX_WITH_SEND_WITH_INV;

	struct ibv_qp *qp =
		verbs_create_qp(context, &plan, qp_attr->qp_context,
				qp_attr->comp_mask & IBV_QP_INIT_ATTR_PD ? qp_attr->pd : NULL);

	if (!qp)
		return NULL;
	err = direct_batch_start(qp, direct_ops(attr));
	if (err) {
		object_destroy(&to_qp(qp)->object);
		return null_with(err);
	}
	if (plan.send_cq)
		qp_attr->cap = to_qp(qp)->cap;
	return qp;
}

EXPORT int mlx5dv_dci_stream_id_reset(struct ibv_qp *qp, uint16_t stream_id)
{
	return verb_result(direct_check(__func__, qp->context)
				   ?: qp_object_reset_stream(to_qp(qp), stream_id));
}

/* Only memory that the program may use as it likes. The other types hold steering rules. */
EXPORT struct ibv_dm *mlx5dv_alloc_dm(struct ibv_context *context,
				      struct ibv_alloc_dm_attr *dm_attr,
				      struct mlx5dv_alloc_dm_attr *mlx5_dm_attr)
{
	int err = direct_check(__func__, context);

	if (!err && mlx5_dm_attr &&
	    (mlx5_dm_attr->comp_mask || mlx5_dm_attr->type != MLX5DV_DM_TYPE_MEMIC))
		err = refuse(EOPNOTSUPP,
			     "mlx5dv_alloc_dm refused: only MLX5DV_DM_TYPE_MEMIC is supported");
	return err ? null_with(err) : ibv_alloc_dm(context, dm_attr);
}

/* It is newer than the headers that we build with. */
EXPORT struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					   uint64_t iova, int fd, int access, int mlx5_access);

struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
				    uint64_t iova, int fd, int access, int mlx5_access)
{
	int err = direct_check(__func__, pd->context);

	if (!err && mlx5_access)
		err = refuse(
			EOPNOTSUPP,
			"mlx5dv_reg_dmabuf_mr refused: the device has no direct path to a GPU");
	return err ? null_with(err) : ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, access);
}
