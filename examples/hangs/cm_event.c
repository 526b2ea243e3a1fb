/* Rank 0 disconnects, and rank 1 has stopped reading its rdma_cm events. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct rdma_cm_id *id = cm_begin();

	if (rank == 1) {
		id = cm_await(id, RDMA_CM_EVENT_CONNECT_REQUEST);
		cm_create_qp(id);
		must(!rdma_accept(id, NULL));
	}
	cm_await(id, RDMA_CM_EVENT_ESTABLISHED);
	barrier();
	if (rank == 1)
		poll_for_ever();
	must(!rdma_disconnect(id));
	arrive();
	cm_await(id, RDMA_CM_EVENT_DISCONNECTED);
	for (;;)
		await_completion();
}
