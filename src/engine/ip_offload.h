/* Checksums and TSO on a UD QP, for datagrams that hold IP over InfiniBand. */
#pragma once

#include "engine/state.h"

/* For a UD QP's request. */
static inline bool ip_offload_wanted(const struct send_wqe *wqe)
{
	return unlikely(wqe->op == WQE_TSO || wqe->flags & WQE_CHECKSUM);
}

enum ibv_wc_status ip_offload_check_tso(const struct qp *qp, const struct send_wqe *wqe);

/* The size of the request's next datagram. */
uint32_t ip_offload_length(const struct qp *qp, const struct send_wqe *wqe);

/* Writes that datagram. Returns the status for a request that fails. */
enum ibv_wc_status ip_offload_fill(struct qp *qp, const struct send_wqe *wqe, uint8_t *datagram);
