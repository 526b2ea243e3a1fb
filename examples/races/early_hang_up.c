/* The last message is posted, and the connection is torn down at once. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	fill(local, value);
	post(first.sender, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, local, SIZE, remote);
	if (correct)
		await_send(first.sender);
	reconnect(&first);
	return holds(remote, value);
}
