/* A send buffer is cleared as soon as the post has returned. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	post_receive(first.receiver, remote, SIZE);
	fill(local, value);
	post(first.sender, IBV_WR_SEND, IBV_SEND_SIGNALED, local, SIZE, NULL);
	if (correct)
		await_send(first.sender);
	fill(local, 0);
	if (!correct)
		await_send(first.sender);
	await_receive(first.receiver);
	return holds(remote, value);
}
