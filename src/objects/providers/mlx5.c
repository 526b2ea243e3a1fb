/*
 * NVIDIA ConnectX. A request is made of 16-byte segments: headers, and then the scatter list or the
 * inline data. Every entry of a queue has the size of the largest request, and the whole queue
 * takes a power of two bytes.
 */
#include <errno.h>

#include "objects/providers/provider.h"

#define SEGMENT 16
#define BLOCK 64 /* a send entry is made of these, and no queue is smaller than one */
#define LARGEST_SEND_ENTRY 1024
#define INLINE_COUNT_BYTES 4 /* in front of inline data */
#define CQE_BYTES 64

#define WINDOW_OPS (IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)
#define ATOMIC_OPS (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)
#define RDMA_OPS \
	(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ)

/* The segments that the longest of these operations needs. */
static uint32_t operation_segments(uint64_t ops)
{
	if (ops & WINDOW_OPS)
		return 12;
	if (ops & ATOMIC_OPS)
		return 3;
	return ops & RDMA_OPS ? 2 : 1;
}

static uint32_t header_bytes(const struct qp_plan *plan)
{
	static const uint8_t address_segments[QP_KINDS] = {
		[QP_UD] = 3, [QP_RAW] = 2, [QP_XRC_SEND] = 1, [QP_DC_INITIATOR] = 3
	};
	bool connected = plan->kind != QP_UD && !kind_has_frames(plan->kind);
	uint64_t ops = connected ? UINT64_MAX : IBV_QP_EX_WITH_SEND;

	if (plan->lists_ops)
		ops = plan->send_ops_flags;
	return SEGMENT * (operation_segments(ops) + address_segments[plan->kind]);
}

static uint32_t send_entry_bytes(const struct qp_plan *plan)
{
	const struct ibv_qp_cap *cap = &plan->cap;
	uint32_t list = cap->max_send_sge * SEGMENT + plan->max_tso_header;
	uint32_t data = cap->max_inline_data ? cap->max_inline_data + INLINE_COUNT_BYTES : 0;

	return (uint32_t)align_up(header_bytes(plan) + MAX(list, data), BLOCK);
}

static uint32_t most_inline(const struct qp_plan *plan)
{
	return LARGEST_SEND_ENTRY - header_bytes(plan) - INLINE_COUNT_BYTES;
}

/* The max_qp_wr that the card reports is really a number of blocks. */
static uint32_t most_sends(const struct qp_plan *plan)
{
	return (uint32_t)(device_limit(LIMIT_QP_WR) * BLOCK / send_entry_bytes(plan));
}

static struct qp_shape shape_qp(const struct qp_plan *plan)
{
	struct ibv_qp_cap cap = plan->cap;
	uint32_t send_bytes = 0, recv_bytes = 0;

	if (cap.max_send_wr) {
		uint32_t entry = send_entry_bytes(plan);
		uint32_t room = entry - header_bytes(plan);

		send_bytes = round_up_pow2(cap.max_send_wr * entry);
		cap.max_send_wr = send_bytes / entry;
		cap.max_inline_data = room ? room - INLINE_COUNT_BYTES : 0;
	}
	cap.max_recv_sge = cap.max_recv_wr ? round_up_pow2(MAX(cap.max_recv_sge, 1)) : 0;
	if (cap.max_recv_wr) {
		uint32_t entry = cap.max_recv_sge * SEGMENT;

		recv_bytes = MAX(round_up_pow2(cap.max_recv_wr) * entry, BLOCK);
		cap.max_recv_wr = recv_bytes / entry;
	}
	/* Only a raw packet QP has a buffer for each of its queues. */
	if (plan->kind == QP_RAW)
		send_bytes = (uint32_t)whole_pages(send_bytes);
	return (struct qp_shape){ .cap = cap, .pinned = whole_pages(send_bytes + recv_bytes) };
}

/*
 * An entry starts with a segment that links it to the next, and one entry always stays free. Where
 * the card allows, as many again are set aside for receives that wait for a page.
 */
static struct srq_shape shape_srq(uint32_t max_wr, uint32_t max_sge)
{
	uint32_t segments = round_up_pow2(1 + MAX(max_sge, 1));
	bool doubled = 2 * max_wr + 1 <= device_limit(LIMIT_SRQ_WR);
	uint64_t entries = round_up_pow2((doubled ? 2 * max_wr : max_wr) + 1);

	return (struct srq_shape){ .max_wr = round_up_pow2(max_wr + 1) - 1,
				   .max_sge = segments - 1,
				   .pinned = whole_pages(entries * segments * SEGMENT) };
}

static struct cq_shape shape_cq(uint32_t cqe)
{
	uint32_t entries = round_up_pow2(cqe + 1);

	return (struct cq_shape){ .cqe = entries - 1,
				  .pinned = whole_pages((uint64_t)entries * CQE_BYTES) };
}

#define RECEIVE_FIELDS (WC_OPCODE | WC_FLAGS | WC_BYTE_LEN | WC_SRC_QP | WC_SL | WC_PATH)

const struct provider mlx5_provider = {
	.shape_qp = shape_qp,
	.shape_srq = shape_srq,
	.shape_cq = shape_cq,
	.most_inline = most_inline,
	.most_sends = most_sends,
	.errors = {
		/* Until RTS it allows no scatter entry, which is how it refuses a send. */
		[POST_SEND] = { .sges = ENOMEM, .inline_data = ENOMEM, .state = ENOMEM },
		[POST_BATCH] = { .sges = ENOMEM, .inline_data = ENOMEM },
	},
	.completions = {
		[WC_SENT] = { .written = WC_OPCODE | WC_FLAGS },
		[WC_FETCHED] = { .written = WC_OPCODE | WC_FLAGS | WC_BYTE_LEN },
		[WC_RECEIVED] = { .written = RECEIVE_FIELDS },
		[WC_ROUTED] = { .written = RECEIVE_FIELDS },
		[WC_FAILED] = { .written = WC_VENDOR_ERR, .zeroed = WC_FLAGS },
	},
	.longest_window = 1ULL << 31,
	.doorbells_per_page = 64,
	.raises_missed_events = true,
};

/* These sizes are urnic's own too, since most programs were written on a ConnectX. */
const struct provider own_provider = {
	.shape_qp = shape_qp,
	.shape_srq = shape_srq,
	.shape_cq = shape_cq,
};
