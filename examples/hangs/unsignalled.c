/* Rank 0 signals none of its sends, and then waits for room in its send queue. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	for (int i = 0; rank == 1 && i < DEPTH; i++)
		post_receive(qp);
	barrier();
	while (rank == 0 && !post(qp, IBV_WR_SEND, 0))
		;
	poll_for_ever();
}
