/* Builds a FLUSH request, and checks and carries out one that has come. */
#include "engine/flush.h"

#include "base/log.h"
#include "engine/pending.h"

void flush_describe(const struct send_wqe *wqe, struct packet *packet)
{
	packet->opcode = OP_FLUSH;
	packet->feth = wqe->imm;
	packet->dma_length = (uint32_t)wqe->remote.swap_add;
}

COLD uint8_t flush_execute(struct qp *qp, const struct packet *packet)
{
	uint32_t feth = packet->feth & FETH_DEFINED_BITS;
	uint32_t rights = (feth & FETH_GLOBAL ? RIGHT_FLUSH_GLOBAL : 0) |
			  (feth & FETH_PERSISTENT ? RIGHT_FLUSH_PERSISTENT : 0);
	struct access access = {
		&qp->who, "FLUSH", 0, packet->rkey, packet->va, packet->dma_length
	};

	if (packet->length || !rights || feth & ~(FETH_PLACEMENTS | FETH_WHOLE_REGION))
		return refuse(
			NAK_INVALID_REQUEST,
			"QP %#x: FLUSH refused: it has a payload, or its FETH of %#x means nothing",
			qp_number(qp), feth);
	if (rights & ~qp->rights)
		return refuse(NAK_INVALID_REQUEST,
			      "QP %#x: FLUSH refused: qp_access_flags lacks IBV_ACCESS_FLUSH_%s",
			      qp_number(qp),
			      rights & ~qp->rights & RIGHT_FLUSH_GLOBAL ? "GLOBAL" : "PERSISTENT");
	for (; rights; rights &= rights - 1) {
		access.right = rights & -rights;
		if (!key_flush(access, feth & FETH_WHOLE_REGION, &qp->resp.flush_ticket))
			return key_pending() ? NAK_PENDING : NAK_REMOTE_ACCESS;
	}
	return 0;
}
