/* A receive buffer is posted again before its message has been read. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	if (value == 1)
		post_receive(first.receiver, remote, SIZE);
	fill(local, value);
	post(first.sender, IBV_WR_SEND, IBV_SEND_SIGNALED, local, SIZE, NULL);
	await_send(first.sender);
	await_receive(first.receiver);
	if (!correct)
		post_receive(first.receiver, remote, SIZE);

	bool right = holds(remote, value);

	if (correct)
		post_receive(first.receiver, remote, SIZE);
	return right;
}
