/* Rank 0's unsignalled WRITE has a bad rkey, and it never polls for the error. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	barrier();
	if (rank == 0)
		must(!post(qp, IBV_WR_RDMA_WRITE, 0));
	sleep_for_ever();
}
