/* A READ saves a block, and a WRITE behind it replaces that block. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	uint64_t *saved = local + WORDS;

	fill(remote, value);
	fill(local, 0);
	post(first.sender, IBV_WR_RDMA_READ, 0, saved, SIZE, remote);
	post(first.sender, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED | (correct ? IBV_SEND_FENCE : 0),
	     local, SIZE, remote);
	await_send(first.sender);
	return holds(saved, value);
}
