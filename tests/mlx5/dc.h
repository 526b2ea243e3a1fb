/* DC QPs, made and brought up by the verbs with the rig's attributes. */
#pragma once

#include "kit.h"

/* Ready to receive, with b's CQ. */
struct ibv_qp *new_target(struct ibv_srq *srq, uint64_t key);
/* Ready to send, with a's CQ. */
struct ibv_qp *new_initiator(void);
/* From any state, through RESET to RTS. */
void bring_up_initiator(struct ibv_qp *qp);
