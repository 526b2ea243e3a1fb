/*
 * Rank 1 arms its CQ after the message has come, and sleeps without polling once more. Run it with
 * --strict, since urnic otherwise forgives that, as a ConnectX does.
 */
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
	struct epoll_event event = { .events = EPOLLIN };

	must(!epoll_ctl(events, EPOLL_CTL_ADD, channel->fd, &event));
	post_receive(qp);
	barrier();
	barrier();
	/* This verb shows the QP as it is, so the message's completion is in the CQ by now. */
	must(!ibv_query_qp(qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_STATE,
			   &(struct ibv_qp_init_attr){ 0 }));
	must(!ibv_req_notify_cq(cq, 0));
	arrive();
	while (epoll_wait(events, &event, 1, -1) < 1)
		;
}
