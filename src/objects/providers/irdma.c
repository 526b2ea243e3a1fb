/*
 * Intel E810. A queue is a power of two of 32-byte quanta, some of which the card keeps for itself.
 * An entry takes 1, 2, 4 or 8 of them.
 */
#include "objects/providers/provider.h"

#define QUANTUM 32
#define MOST_QUANTA 32768
#define FEWEST_ENTRIES 8
#define KEPT_SEND_QUANTA 258
#define KEPT_RECV_QUANTA 1
#define CQE_BYTES 32
#define SHADOW_BYTES 64 /* where the provider and the card note their positions */

static uint32_t entry_quanta(uint32_t fragments, uint32_t inline_bytes)
{
	if (fragments <= 1 && inline_bytes <= 8)
		return 1;
	if (fragments < 4 && inline_bytes <= 39)
		return 2;
	return fragments < 8 && inline_bytes <= 101 ? 4 : 8;
}

/* Immediate data takes the place of one more fragment. */
static uint32_t send_entry_quanta(const struct ibv_qp_cap *cap)
{
	return entry_quanta(cap->max_send_sge + 1, cap->max_inline_data);
}

static uint32_t queue_quanta(uint32_t requests, uint32_t entry, uint32_t kept)
{
	return MAX(round_up_pow2(requests * entry + kept), FEWEST_ENTRIES * entry);
}

static uint32_t most_sends(const struct qp_plan *plan)
{
	return (MOST_QUANTA - KEPT_SEND_QUANTA) / send_entry_quanta(&plan->cap);
}

static struct qp_shape shape_qp(const struct qp_plan *plan)
{
	struct ibv_qp_cap cap = plan->cap;
	uint32_t send_entry = send_entry_quanta(&cap);
	uint32_t recv_entry = entry_quanta(cap.max_recv_sge, 0);
	uint64_t sq = queue_quanta(cap.max_send_wr, send_entry, KEPT_SEND_QUANTA);
	uint64_t rq = queue_quanta(cap.max_recv_wr, recv_entry, KEPT_RECV_QUANTA);

	cap.max_send_wr = (uint32_t)(sq - KEPT_SEND_QUANTA) / send_entry;
	cap.max_recv_wr = (uint32_t)(rq - KEPT_RECV_QUANTA) / recv_entry;
	return (struct qp_shape){ .cap = cap,
				  .pinned = whole_pages(sq * QUANTUM) + whole_pages(rq * QUANTUM) +
					    whole_pages(SHADOW_BYTES) };
}

/* An E810 has none, but a dump of its successor may. */
static struct srq_shape shape_srq(uint32_t max_wr, uint32_t max_sge)
{
	uint32_t entry = entry_quanta(max_sge, 0);
	uint64_t quanta = queue_quanta(max_wr, entry, KEPT_RECV_QUANTA);

	return (struct srq_shape){ .max_wr = (uint32_t)(quanta - KEPT_RECV_QUANTA) / entry,
				   .max_sge = max_sge,
				   .pinned = whole_pages(quanta * QUANTUM) +
					     whole_pages(SHADOW_BYTES) };
}

/* A completion may take two entries. The program is told just what it asked for. */
static struct cq_shape shape_cq(uint32_t cqe)
{
	return (struct cq_shape){ .cqe = cqe,
				  .pinned = whole_pages(2 * (cqe + 1ULL) * CQE_BYTES) +
					    whole_pages(SHADOW_BYTES) };
}

#define FIELDS (WC_OPCODE | WC_BYTE_LEN | WC_SRC_QP)

const struct provider irdma_provider = {
	.shape_qp = shape_qp,
	.shape_srq = shape_srq,
	.shape_cq = shape_cq,
	.most_sends = most_sends,
	.completions = {
		[WC_SENT] = { .written = FIELDS, .zeroed = WC_FLAGS },
		[WC_FETCHED] = { .written = FIELDS, .zeroed = WC_FLAGS },
		[WC_RECEIVED] = { .written = FIELDS | WC_FLAGS },
		[WC_ROUTED] = { .written = FIELDS | WC_FLAGS },
		[WC_FAILED] = { .written = FIELDS | WC_VENDOR_ERR, .zeroed = WC_FLAGS },
	},
	.lacking_wc_flags = IBV_WC_EX_WITH_DLID_PATH_BITS | IBV_WC_EX_WITH_CVLAN,
	.ignores_inline_on_reads = true,
	.takes_any_mtu = true,
};
