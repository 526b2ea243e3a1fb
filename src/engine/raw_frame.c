/* Puts a raw packet QP's frame together, and checks its size. */
#include "engine/raw_frame.h"

#include "base/log.h"
#include "engine/gate/gate.h"
#include "wire/bytes.h"
#include "wire/offload.h"

enum ibv_wc_status raw_frame_fill(struct qp *qp, const struct send_wqe *wqe,
				  const struct packet *packet, struct tx_buffer buffer)
{
	uint32_t header_size = packet->length - wqe->length;
	uint8_t *frame = buffer.payload;

	if (packet->length < ETHERNET_SIZE || wqe->length > MAX_TSO)
		return refuse(IBV_WC_LOC_LEN_ERR, "QP %#x: a frame cannot have %u bytes",
			      qp_number(qp), packet->length);
	if (header_size)
		memcpy(frame, wqe->tso.header, header_size);
	buffer.payload += header_size;
	if (!qp_gather(qp, wqe, 0, wqe->length, &buffer))
		return IBV_WC_LOC_PROT_ERR;
	if (packet->mss && offload_header_size(frame, packet->length) != header_size)
		return refuse(IBV_WC_LOC_QP_OP_ERR,
			      "QP %#x: the TSO header is not exactly that of a TCP or UDP frame",
			      qp_number(qp));

	uint32_t longest =
		packet->mss ? header_size + MIN(packet->mss, wqe->length) : packet->length;
	uint32_t allowed = qp->link->caps->segment +
			   (get16(frame + 2 * MAC_SIZE) == ETHER_TAG ? VLAN_SIZE : 0);

	return longest <= allowed ? IBV_WC_SUCCESS
				  : refuse(IBV_WC_LOC_LEN_ERR,
					   "QP %#x: a frame of %u bytes exceeds the interface's %u",
					   qp_number(qp), longest, allowed);
}
