/* The receiver spins on a message's last word, in a region with relaxed ordering. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	uint64_t *target = correct ? remote : relaxed;

	fill(local, value);
	post(first.sender, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, local, SIZE, target);
	await_value(&target[WORDS - 1], value);

	bool right = holds(target, value);

	await_send(first.sender);
	return right;
}
