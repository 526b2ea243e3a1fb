/* Rank 1's link is cut, or on one host its port goes down. Give --devices 2 there. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	post_receive(qp);
	barrier();
	if (rank == 1 && in_lab())
		fault("link-down node2");
	else if (rank == 1)
		fault("port-down --device %s", ibv_get_device_name(context->device));
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}
