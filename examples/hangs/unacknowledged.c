/* Rank 1 destroys its CQ, and has not acknowledged the event that it took. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	if (rank == 0) {
		barrier();
		post_send(qp);
		poll_for_ever();
	}
	post_receive(qp);
	must(!ibv_req_notify_cq(cq, 0));
	barrier();
	await_event();
	await_completion();
	must(!ibv_destroy_qp(qp));
	arrive();
	ibv_destroy_cq(cq);
}
