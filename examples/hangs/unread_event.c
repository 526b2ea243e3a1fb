/* Rank 1 is woken by an edge-triggered epoll, and goes back to sleep without reading the event. */
#include <sys/epoll.h>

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

	int events = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };

	must(!epoll_ctl(events, EPOLL_CTL_ADD, channel->fd, &event));
	post_receive(qp);
	must(!ibv_req_notify_cq(cq, 0));
	barrier();
	barrier();
	arrive();
	for (;;)
		epoll_wait(events, &event, 1, -1);
}
