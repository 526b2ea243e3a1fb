/*
 * Broadcom NetXtreme-E, with entries of a fixed size, and on a kernel that no longer rounds its
 * queues to a power of two. A program gets just what it has asked for.
 */
#include <errno.h>

#include "objects/providers/provider.h"

#define ENTRY_BYTES 128
#define PSN_BYTES 16 /* beside each send entry */
#define KEPT_SEND_ENTRIES 129
#define CQE_BYTES 32

static uint64_t recv_queue_bytes(uint32_t max_wr)
{
	return whole_pages((max_wr + 1ULL) * ENTRY_BYTES);
}

static struct qp_shape shape_qp(const struct qp_plan *plan)
{
	uint64_t sends = plan->cap.max_send_wr + KEPT_SEND_ENTRIES;

	return (struct qp_shape){
		.cap = plan->cap,
		.pinned = whole_pages(sends * (ENTRY_BYTES + PSN_BYTES)) +
			  (plan->srq ? 0 : recv_queue_bytes(plan->cap.max_recv_wr)),
	};
}

static struct srq_shape shape_srq(uint32_t max_wr, uint32_t max_sge)
{
	return (struct srq_shape){ .max_wr = max_wr,
				   .max_sge = max_sge,
				   .pinned = recv_queue_bytes(max_wr) };
}

/* It doubles a CQ where it can, so as to ring the doorbell less often. */
static struct cq_shape shape_cq(uint32_t cqe)
{
	uint32_t entries = (2 * cqe < device_limit(LIMIT_CQE) ? 2 * cqe : cqe) + 1;

	return (struct cq_shape){ .cqe = entries,
				  .pinned = whole_pages((uint64_t)entries * CQE_BYTES) };
}

#define RECEIVE_FIELDS (WC_OPCODE | WC_FLAGS | WC_BYTE_LEN)

const struct provider bnxt_re_provider = {
	.shape_qp = shape_qp,
	.shape_srq = shape_srq,
	.shape_cq = shape_cq,
	.errors = {
		[POST_SEND] = { .sges = ENOMEM, .inline_data = ENOMEM, .opcode = -EINVAL },
		[POST_RECV] = { .sges = ENOMEM },
	},
	.completions = {
		[WC_SENT] = { .written = WC_OPCODE, .zeroed = WC_FLAGS },
		[WC_FETCHED] = { .written = WC_OPCODE | WC_BYTE_LEN, .zeroed = WC_FLAGS },
		[WC_RECEIVED] = { .written = RECEIVE_FIELDS },
		[WC_ROUTED] = { .written = RECEIVE_FIELDS | WC_SRC_QP | WC_SL },
		[WC_FAILED] = { .written = WC_OPCODE | WC_VENDOR_ERR,
				.zeroed = WC_FLAGS | WC_BYTE_LEN },
	},
	.lacking_ops = 1 << WQE_INVALIDATE,
	.lacking_batch_ops = 1 << WQE_SEND_INV,
	.lacks_create_flags = true,
};
