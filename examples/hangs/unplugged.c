/* Rank 1's device is unplugged. On one host, give each rank its own with --devices 2. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	post_receive(qp);
	barrier();
	if (rank == 1)
		fault("unplug --device %s", ibv_get_device_name(context->device));
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}
