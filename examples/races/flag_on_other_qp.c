/* The data goes on one QP, and the word that it is there on another. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	const struct connection *flags = correct ? &first : &second;

	post_receive(flags->receiver, remote + WORDS, 0);
	fill(local, value);
	post(first.sender, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, local, SIZE, remote);
	post(flags->sender, IBV_WR_SEND, IBV_SEND_SIGNALED, local, 0, NULL);
	await_receive(flags->receiver);

	bool right = holds(remote, value);

	await_send(first.sender);
	await_send(flags->sender);
	return right;
}
