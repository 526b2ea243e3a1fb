/* Receives lie closer together than they are long. It shows only with a long message. */
#include "kit.h"

bool run_round(uint64_t value, bool correct)
{
	uint32_t size = correct ? SIZE : SIZE + 40;

	fill(local, value);
	for (int i = 0; i < 2; i++)
		post_receive(first.receiver, remote + i * WORDS, size);
	for (int i = 0; i < 2; i++) {
		post(first.sender, IBV_WR_SEND, IBV_SEND_SIGNALED, local, SIZE, NULL);
		await_send(first.sender);
		await_receive(first.receiver);
	}
	return holds(remote, value) && holds(remote + WORDS, value);
}
