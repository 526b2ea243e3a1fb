/* Rank 0 takes its own GID for its peer's. On one host, it also has another GID index. */
#include "kit.h"

int ranks = 2;

void run_rank(void)
{
	struct connection connection = meet(!rank);
	struct ibv_global_route *route = &connection.attr.ah_attr.grh;
	struct ibv_gid_entry second;

	if (rank == 0 && in_lab()) {
		must(!ibv_query_gid(context, 1, 0, &route->dgid));
	} else if (rank == 0) {
		must(!ibv_query_gid_ex(context, 1, 1, &second, 0));
		route->sgid_index = 1;
		route->dgid = second.gid;
	}

	struct ibv_qp *qp = bring_up(connection);

	post_receive(qp);
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}
