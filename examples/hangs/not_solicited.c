/* Rank 1 asks to be woken only for a solicited message, and rank 0 sends a plain one. */
#include <poll.h>

#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	if (rank == 0) {
		barrier();
		post_send(qp);
		await_completion();
		barrier();
		poll_for_ever();
	}
	post_receive(qp);
	must(!ibv_req_notify_cq(cq, 1));
	barrier();
	barrier();
	arrive();
	while (poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, -1) < 1)
		;
}
