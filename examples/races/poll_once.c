/* The data is seen to have arrived, so its completion is expected at the first poll. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	post_receive(first.receiver, local + WORDS, 0);
	*local = value;
	post(first.sender, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_SEND_SIGNALED, local, sizeof(*local),
	     remote);
	await_value(remote, value);

	bool found = poll_once(first.receiver->recv_cq);

	while (correct && !found)
		found = poll_once(first.receiver->recv_cq);
	await_send(first.sender);
	return found;
}
