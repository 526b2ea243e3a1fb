/* A READ fetches a counter, and an atomic behind it moves the counter on. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	*remote = value;
	post(first.sender, IBV_WR_RDMA_READ, 0, &local[0], sizeof(*local), remote);
	post(first.sender, IBV_WR_ATOMIC_FETCH_AND_ADD,
	     IBV_SEND_SIGNALED | (correct ? IBV_SEND_FENCE : 0), &local[1], sizeof(*local), remote);
	await_send(first.sender);
	return local[0] == value;
}
