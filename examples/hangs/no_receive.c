/* Rank 1 posts one receive for two messages. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	if (rank == 1)
		post_receive(qp);
	barrier();
	if (rank == 0) {
		post_send(qp);
		post_send(qp);
	}
	poll_for_ever();
}
