/* A second WRITE sets a flag, which lies in the same relaxed region as the data. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	uint64_t *flag = correct ? remote : relaxed + WORDS;

	fill(local, value);
	post(first.sender, IBV_WR_RDMA_WRITE, 0, local, SIZE, relaxed);
	post(first.sender, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, local, sizeof(*flag), flag);
	await_value(flag, value);

	bool right = holds(relaxed, value);

	await_send(first.sender);
	return right;
}
