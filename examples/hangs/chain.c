/* Each rank sends to the next before it receives, and the last sleeps on a CQ that is not armed. */
#include "kit.h"

int ranks = 3;

void run_rank(void)
{
	struct ibv_qp *before = rank ? connect_to(rank - 1) : NULL;
	struct ibv_qp *next = rank + 1 < ranks ? connect_to(rank + 1) : NULL;

	if (!next)
		post_receive(before);
	barrier();
	if (!next) {
		arrive();
		await_event();
		return;
	}
	post_send(next);
	post_send(next);
	poll_for_ever();
}
