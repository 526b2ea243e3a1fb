/* The frame of a raw packet QP's send. */
#pragma once

#include "engine/state.h"

/* Puts it in the buffer, behind its TSO header if it has one, and checks it. Returns the send's
 * status. */
enum ibv_wc_status raw_frame_fill(struct qp *qp, const struct send_wqe *wqe,
				  const struct packet *packet, struct tx_buffer buffer);
