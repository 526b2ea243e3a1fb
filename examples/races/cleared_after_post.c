/* A receive buffer is cleared after it has been posted. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	if (correct)
		fill(remote, 0);
	post_receive(first.receiver, remote, SIZE);
	if (!correct)
		fill(remote, 0);
	fill(local, value);
	post(first.sender, IBV_WR_SEND, IBV_SEND_SIGNALED, local, SIZE, NULL);
	await_send(first.sender);
	await_receive(first.receiver);
	return holds(remote, value);
}
