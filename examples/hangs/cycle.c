/* In a ring, each rank waits for its send to complete before it posts its receive. */
#include "kit.h"

int ranks = 3;

void run_rank(void)
{
	/* The first rank begins with the next one, so that the meetings do not go round too. */
	struct ibv_qp *next = rank ? NULL : connect_to(1);
	struct ibv_qp *before = connect_to((rank + ranks - 1) % ranks);

	if (!next)
		next = connect_to((rank + 1) % ranks);
	barrier();
	post_send(next);
	arrive();
	await_completion();
	post_receive(before);
}
