/* The requests that send nothing: they change a key, copy or read memory, or only take their turn.
 */
#pragma once

#include "engine/state.h"

/* For those from WQE_INVALIDATE on. If not, the requester is woken when it may be worth asking
 * again. */
bool local_may_start(struct qp *qp, const struct send_wqe *wqe);

/* Returns its status. After IBV_WC_LOC_PROT_ERR with key_pending(), it must run again. */
enum ibv_wc_status local_run(struct qp *qp, const struct send_wqe *wqe);
