/* Rank 1 leaves its QP in INIT. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct connection connection = meet(!rank);

	post_receive(connection.qp);
	if (rank == 0)
		post_send(bring_up(connection));
	poll_for_ever();
}
