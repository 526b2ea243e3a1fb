/* Chooses the provider, and applies its tables. */
#include "objects/providers/provider.h"

#include "base/log.h"

const struct provider *provider(void)
{
	static const struct provider *const providers[] = {
		[DRIVER_OTHER] = &own_provider,	  [DRIVER_MLX5] = &mlx5_provider,
		[DRIVER_IRDMA] = &irdma_provider, [DRIVER_BNXT_RE] = &bnxt_re_provider,
		[DRIVER_QEDR] = &qedr_provider,	  [DRIVER_RXE] = &rxe_provider,
	};

	return providers[settings_get()->model.driver];
}

static uint32_t within(uint32_t value, enum limit limit)
{
	return (uint32_t)MIN(value, device_limit(limit));
}

uint32_t provider_most_inline(const struct qp_plan *plan)
{
	return provider()->most_inline ? provider()->most_inline(plan)
				       : (uint32_t)device_limit(LIMIT_INLINE);
}

/* urnic's own queues take more than they tell, unless the user has asked for mistakes. */
static void fit_own_room(struct qp_shape *shape, const struct ibv_qp_cap *asked)
{
	struct ibv_qp_cap *cap = &shape->cap;

	cap->max_send_sge = MAX(cap->max_send_sge, 1);
	shape->inline_bytes = MAX(cap->max_inline_data,
				  MAX(align_up(asked->max_inline_data, sizeof(struct ibv_sge)),
				      cap->max_send_sge * sizeof(struct ibv_sge)));
	/* Some cards give exactly the inline room that was asked for. */
	if (wary())
		cap->max_inline_data = asked->max_inline_data;
}

struct qp_shape provider_shape_qp(const struct qp_plan *plan)
{
	struct qp_shape shape = provider()->shape_qp(plan);
	struct ibv_qp_cap *cap = &shape.cap;
	uint32_t most_inline = provider_most_inline(plan);

	if (!provider_is_known())
		fit_own_room(&shape, &plan->cap);
	cap->max_send_wr = within(cap->max_send_wr, LIMIT_QP_WR);
	cap->max_recv_wr = within(cap->max_recv_wr, LIMIT_QP_WR);
	cap->max_send_sge = within(cap->max_send_sge, LIMIT_SGE);
	cap->max_recv_sge = within(cap->max_recv_sge, LIMIT_SGE);
	cap->max_inline_data = MIN(cap->max_inline_data, most_inline);
	shape.send_sge = within(MAX(shape.send_sge, cap->max_send_sge), LIMIT_SGE);
	shape.recv_sge = within(MAX(shape.recv_sge, cap->max_recv_sge), LIMIT_SGE);
	shape.inline_bytes = MIN(MAX(shape.inline_bytes, cap->max_inline_data), most_inline);
	return shape;
}

struct srq_shape provider_shape_srq(uint32_t max_wr, uint32_t max_sge)
{
	struct srq_shape shape = provider()->shape_srq(max_wr, max_sge);

	shape.max_wr = within(shape.max_wr, LIMIT_SRQ_WR);
	shape.max_sge = within(shape.max_sge, LIMIT_SRQ_SGE);
	return shape;
}

struct cq_shape provider_shape_cq(uint32_t cqe)
{
	struct cq_shape shape = provider()->shape_cq(cqe);

	shape.cqe = within(shape.cqe, LIMIT_CQE);
	return shape;
}

/* The rules leave it open whether they have IBV_WC_GRH. */
uint8_t provider_recv_flags(void)
{
	bool has_grh = !settings_get()->infiniband &&
		       (provider_is_known() ? provider()->flags_grh_on_connected : strict);

	return has_grh ? IBV_WC_GRH : 0;
}

COLD int provider_errno(enum post_verb verb, enum refusal refusal)
{
	const struct post_errors *errors = &provider()->errors[verb];
	const int in_order[] = { errors->full, errors->sges, errors->inline_data, errors->opcode,
				 errors->state };

	return in_order[refusal - REFUSED_FULL] ?: refusal == REFUSED_FULL ? ENOMEM : EINVAL;
}

static enum wc_kind kind_of(const struct ibv_wc *wc)
{
	if (wc->status)
		return WC_FAILED;
	if (wc->opcode & IBV_WC_RECV)
		return wc->wc_flags & IBV_WC_GRH ? WC_ROUTED : WC_RECEIVED;
	return wc->opcode == IBV_WC_RDMA_READ || wc->opcode == IBV_WC_COMP_SWAP ||
			       wc->opcode == IBV_WC_FETCH_ADD
		       ? WC_FETCHED
		       : WC_SENT;
}

static void copy_fields(struct ibv_wc *to, const struct ibv_wc *from, unsigned int fields)
{
	if (fields & WC_OPCODE)
		to->opcode = from->opcode;
	if (fields & WC_VENDOR_ERR)
		to->vendor_err = from->vendor_err;
	if (fields & WC_BYTE_LEN)
		to->byte_len = from->byte_len;
	if (fields & WC_IMM_DATA)
		to->imm_data = from->imm_data;
	if (fields & WC_SRC_QP)
		to->src_qp = from->src_qp;
	if (fields & WC_FLAGS)
		to->wc_flags = from->wc_flags;
	if (fields & WC_SL)
		to->sl = from->sl;
	if (fields & WC_PATH) {
		to->slid = from->slid;
		to->dlid_path_bits = from->dlid_path_bits;
		to->pkey_index = from->pkey_index;
	}
}

void provider_write_wc(struct ibv_wc *to, const struct ibv_wc *from)
{
	enum wc_kind kind = kind_of(from);
	struct wc_fields fields = provider()->completions[kind];

	if ((kind == WC_RECEIVED || kind == WC_ROUTED) &&
	    from->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV))
		fields.written |= WC_IMM_DATA;
	to->wr_id = from->wr_id;
	to->status = from->status;
	to->qp_num = from->qp_num;
	copy_fields(to, &(struct ibv_wc){ .wr_id = 0 }, fields.zeroed);
	copy_fields(to, from, fields.written);
}
