/* One word stages the values of two WRITEs. Only inline data is copied at the post. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	unsigned int flags = correct ? IBV_SEND_INLINE : 0;

	*local = value;
	post(first.sender, IBV_WR_RDMA_WRITE, flags, local, sizeof(*local), &remote[0]);
	*local = ~value;
	post(first.sender, IBV_WR_RDMA_WRITE, flags | IBV_SEND_SIGNALED, local, sizeof(*local),
	     &remote[1]);
	await_send(first.sender);
	return remote[0] == value && remote[1] == ~value;
}
