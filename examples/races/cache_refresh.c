/* A cached block stays in use while a READ refreshes it, since it "has not changed". */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	uint64_t *cached = local, *fresh = correct ? local + WORDS : cached;

	fill(remote, value);
	fill(cached, value);
	post(first.sender, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, fresh, SIZE, remote);

	bool right = holds(cached, value);

	await_send(first.sender);
	return right;
}
