/* Rank 1's QP is held, like a card whose bus has stalled. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	post_receive(qp);
	barrier();
	if (rank == 1)
		fault("hold %u%s", qp->qp_num, in_lab() ? " --host node2" : "");
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}
