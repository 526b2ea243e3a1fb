/* Rank 1 arms its CQ only for the first message, and sleeps through the second. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	if (rank == 0) {
		barrier();
		post_send(qp);
		barrier();
		post_send(qp);
		poll_for_ever();
	}
	post_receive(qp);
	post_receive(qp);
	must(!ibv_req_notify_cq(cq, 0));
	barrier();
	await_event();
	ibv_ack_cq_events(cq, 1);
	await_completion();
	barrier();
	arrive();
	await_event();
}
