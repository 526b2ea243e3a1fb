/* Rank 1's QP has failed over a WRITE with a bad rkey, and only an asynchronous event says so. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	barrier();
	if (rank == 0) {
		must(!post(qp, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED));
		await_completion();
		/* It has dealt with its own failure, and is ready to connect again. */
		must(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
				    IBV_QP_STATE));
	}
	poll_for_ever();
}
