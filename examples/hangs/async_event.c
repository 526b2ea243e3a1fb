/* Rank 1's QP has failed over a WRITE with a bad rkey, and only an asynchronous event says so. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	barrier();
	if (rank == 0)
		must(!post(qp, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED));
	poll_for_ever();
}
