/* Rank 0 has mixed up the QP numbers that it was told. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct connection connection = meet(!rank);

	if (rank == 0)
		connection.attr.dest_qp_num++;

	struct ibv_qp *qp = bring_up(connection);

	post_receive(qp);
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}
