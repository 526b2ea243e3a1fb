/* Rank 1 is stopped, as by Ctrl-Z or at a breakpoint. */
#include <signal.h>

#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	barrier();
	if (rank == 0) {
		post_send(qp);
		poll_for_ever();
	}
	arrive();
	raise(SIGSTOP);
}
