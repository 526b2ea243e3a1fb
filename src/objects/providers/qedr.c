/*
 * QLogic FastLinQ. Every entry has room for the card's longest scatter list and inline data,
 * whatever the program has asked for. Its posts return their errors negated.
 */
#include <errno.h>

#include "objects/providers/provider.h"

#define SGES 4
#define SGE_BYTES 16
#define CQE_BYTES 32

static uint64_t queue_bytes(uint32_t requests, uint32_t elements)
{
	return whole_pages((uint64_t)requests * elements * SGE_BYTES);
}

static struct qp_shape shape_qp(const struct qp_plan *plan)
{
	const struct ibv_qp_cap *cap = &plan->cap;

	return (struct qp_shape){
		.cap = *cap,
		.send_sge = SGES,
		.recv_sge = SGES,
		.inline_bytes = (uint32_t)device_limit(LIMIT_INLINE),
		.pinned = queue_bytes(MAX(cap->max_send_wr, 1), SGES) +
			  (plan->srq ? 0 : queue_bytes(MAX(cap->max_recv_wr, 1), SGES)),
	};
}

/* Each entry has a header too, and the producer's position has a page. */
static struct srq_shape shape_srq(uint32_t max_wr, uint32_t max_sge)
{
	(void)max_sge;
	return (struct srq_shape){ .max_wr = max_wr,
				   .max_sge = SGES,
				   .pinned = queue_bytes(max_wr, SGES + 1) + whole_pages(1) };
}

static struct cq_shape shape_cq(uint32_t cqe)
{
	uint64_t bytes = whole_pages((cqe + 1ULL) * CQE_BYTES);

	return (struct cq_shape){ .cqe = (uint32_t)(bytes / CQE_BYTES), .pinned = bytes };
}

const struct provider qedr_provider = {
	.shape_qp = shape_qp,
	.shape_srq = shape_srq,
	.shape_cq = shape_cq,
	.errors = {
		[POST_SEND] = { .full = -ENOMEM, .sges = -EINVAL, .inline_data = -EINVAL,
				.opcode = -EINVAL, .state = -EINVAL },
		[POST_RECV] = { .full = -ENOMEM, .sges = -ENOMEM, .state = -EINVAL },
	},
	.completions = {
		[WC_SENT] = { .written = WC_OPCODE | WC_BYTE_LEN, .zeroed = WC_FLAGS },
		[WC_FETCHED] = { .written = WC_OPCODE | WC_BYTE_LEN, .zeroed = WC_FLAGS },
		[WC_RECEIVED] = { .written = WC_OPCODE | WC_BYTE_LEN | WC_FLAGS },
		[WC_FAILED] = { .written = WC_OPCODE, .zeroed = WC_FLAGS },
	},
	.lacking_ops = 1 << WQE_INVALIDATE,
	.lacks_create_flags = true,
	.ignores_inline_on_reads = true,
	.takes_any_mtu = true,
};
