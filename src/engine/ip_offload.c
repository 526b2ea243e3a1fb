/* Puts such a datagram together, in the link's own buffer. */
#include "engine/ip_offload.h"

#include <string.h>

#include "base/log.h"
#include "engine/gate/gate.h"
#include "wire/offload.h"

enum ibv_wc_status ip_offload_check_tso(const struct qp *qp, const struct send_wqe *wqe)
{
	uint32_t longest = wqe->datagram.header_size + MIN(wqe->datagram.mss, wqe->length);

	if (wqe->length > MAX_TSO || longest > qp_mtu(qp))
		return refuse(
			IBV_WC_LOC_LEN_ERR,
			"QP %#x: TSO of %u bytes in segments of %u exceeds the limit of %d, or the MTU of %u",
			qp_number(qp), wqe->length, longest, MAX_TSO, qp_mtu(qp));
	return wqe_check_readable(&qp->who, wqe) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

static uint32_t next_offset(const struct qp *qp, const struct send_wqe *wqe)
{
	return (qp->req.psn - qp->req.first_psn) * wqe->datagram.mss;
}

uint32_t ip_offload_length(const struct qp *qp, const struct send_wqe *wqe)
{
	if (wqe->op != WQE_TSO)
		return wqe->length;
	return wqe->datagram.header_size +
	       MIN(wqe->datagram.mss, wqe->length - next_offset(qp, wqe));
}

enum ibv_wc_status ip_offload_fill(struct qp *qp, const struct send_wqe *wqe, uint8_t *datagram)
{
	uint32_t header_size = wqe->datagram.header_size, offset = next_offset(qp, wqe);

	if (!qp_gather(qp, wqe, offset, ip_offload_length(qp, wqe) - header_size,
		       &(struct tx_buffer){ datagram + header_size, COPY_PLAIN }))
		return IBV_WC_LOC_PROT_ERR;
	if (wqe->op != WQE_TSO) {
		ipoib_checksum(datagram, wqe->length);
		return IBV_WC_SUCCESS;
	}
	memcpy(datagram, (const char *)wqe + qp->sq.stride - header_size, header_size);
	if (ipoib_fit_segment(datagram, header_size, offset, wqe->length - offset,
			      wqe->datagram.mss))
		return IBV_WC_SUCCESS;
	return refuse(
		IBV_WC_LOC_QP_OP_ERR,
		"QP %#x: the TSO header is not exactly that of TCP or UDP, behind the 4 bytes of IP over InfiniBand",
		qp_number(qp));
}
