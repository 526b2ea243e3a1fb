/*
 * Soft-RoCE. Every queue is a ring of a power of two entries, of which one stays free. The kernel
 * allocates the rings, so they do not count as pinned.
 */
#include <errno.h>

#include "objects/providers/provider.h"

static uint32_t ring_capacity(uint32_t asked)
{
	return round_up_pow2(asked + 1) - 1;
}

/* The scatter list and the inline data share one room, so asking for either gives both. */
static struct qp_shape shape_qp(const struct qp_plan *plan)
{
	struct ibv_qp_cap cap = plan->cap;

	cap.max_send_wr = ring_capacity(cap.max_send_wr);
	cap.max_recv_wr = ring_capacity(cap.max_recv_wr);
	cap.max_inline_data = MAX(cap.max_inline_data, cap.max_send_sge * sizeof(struct ibv_sge));
	cap.max_send_sge = cap.max_inline_data / sizeof(struct ibv_sge);
	return (struct qp_shape){ .cap = cap };
}

static struct srq_shape shape_srq(uint32_t max_wr, uint32_t max_sge)
{
	return (struct srq_shape){ .max_wr = ring_capacity(max_wr), .max_sge = MAX(max_sge, 1) };
}

static struct cq_shape shape_cq(uint32_t cqe)
{
	return (struct cq_shape){ .cqe = ring_capacity(cqe) };
}

const struct provider rxe_provider = {
	.shape_qp = shape_qp,
	.shape_srq = shape_srq,
	.shape_cq = shape_cq,
	.errors[POST_BATCH] = { .full = ENOSPC, .sges = ENOSPC, .inline_data = ENOSPC },
	.completions = {
		[WC_SENT] = { .written = WC_ALL },
		[WC_FETCHED] = { .written = WC_ALL },
		[WC_RECEIVED] = { .written = WC_ALL },
		[WC_ROUTED] = { .written = WC_ALL },
		[WC_FAILED] = { .zeroed = WC_ALL },
	},
	.lacking_wc_flags = IBV_WC_EX_WITH_CVLAN,
	.lacks_create_flags = true,
	.flags_grh_on_connected = true,
	.checks_atomics_at_post = true,
	.takes_any_mtu = true,
	.rings_by_write = true,
};
