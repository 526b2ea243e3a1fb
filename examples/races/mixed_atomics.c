/* A peer adds to a counter by RDMA, and its owner with the processor's own atomics. */
#include "kit.h"

static void add_by_card(struct ibv_qp *qp, uint64_t *result)
{
	post(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_SEND_SIGNALED, result, sizeof(*result), remote);
}

bool run_round(uint64_t value, bool correct)
{
	uint64_t expected = value + 1;

	*remote = value;
	add_by_card(first.sender, &local[0]);
	do {
		if (correct) {
			add_by_card(second.sender, &local[1]);
			await_send(second.sender);
		} else {
			__atomic_fetch_add(remote, 1, __ATOMIC_SEQ_CST);
		}
		expected++;
	} while (!poll_once(first.sender->send_cq));
	return *remote == expected;
}
