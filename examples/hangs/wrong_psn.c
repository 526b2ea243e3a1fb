/* Rank 1 expects another PSN than the one that rank 0 starts with. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct connection connection = meet(!rank);

	if (rank == 1)
		connection.attr.rq_psn -= 100;

	struct ibv_qp *qp = bring_up(connection);

	post_receive(qp);
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}
