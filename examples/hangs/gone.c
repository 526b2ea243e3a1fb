/* Rank 1 crashes, and rank 0 goes on waiting for its message. */
#include <signal.h>

#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	post_receive(qp);
	barrier();
	if (rank == 0)
		poll_for_ever();
	arrive();
	raise(SIGKILL);
}
