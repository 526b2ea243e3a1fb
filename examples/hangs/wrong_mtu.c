/* Rank 1 has a smaller path MTU than rank 0. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct connection connection = meet(!rank);

	if (rank == 1)
		connection.attr.path_mtu = IBV_MTU_512;

	struct ibv_qp *qp = bring_up(connection);

	post_receive(qp);
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}
