/* A library that leaks a CQ, and makes a change of state that a card refuses. */
#include <infiniband/verbs.h>

int be_careless(struct ibv_pd *pd);

int be_careless(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr plan = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };
	struct ibv_qp *qp = cq ? ibv_create_qp(pd, &plan) : NULL;

	return !qp ||
	       ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE) ||
	       ibv_destroy_qp(qp);
}
