/* Rank 1 listens, and does not look for requests. With the argument `taken` it does, and forgets
 * them. */
#include <string.h>

#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct rdma_cm_id *id = cm_begin();

	if (rank == 1 && !strcmp(argument, "taken"))
		cm_await(id, RDMA_CM_EVENT_CONNECT_REQUEST);
	if (rank == 1)
		sleep_for_ever();
	arrive();
	cm_await(id, RDMA_CM_EVENT_ESTABLISHED);
}
