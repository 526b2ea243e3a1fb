/* The receiver spins on a message's first word, and then reads the rest. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	fill(local, value);
	post(first.sender, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, local, SIZE, remote);
	await_value(correct ? &remote[WORDS - 1] : &remote[0], value);

	bool right = holds(remote, value);

	await_send(first.sender);
	return right;
}
