/* What a program can say about the way that a QP's packets take. */
#include "mlx5/front.h"

#define FIRST_PORT 0xc000
/* A flow label that gives FIRST_PORT. With 0, the QPs' numbers would choose the port. */
#define LABEL_OF_FIRST_PORT 0x4001

/* As in Linux, a frame's source port follows from its flow label. */
EXPORT int mlx5dv_modify_qp_udp_sport(struct ibv_qp *qp, uint16_t udp_sport)
{
	struct qp_object *own = to_qp(qp);
	int err = direct_check(__func__, qp->context);

	if (err)
		return verb_result(err);
	if (own->kind != QP_RC && own->kind != QP_UC)
		return verb_result(refuse(EOPNOTSUPP,
					  "QP %#x: only RC and UC have a source port of their own",
					  qp->qp_num));
	lane_begin_post(own->lane);

	struct route *route = &own->engine.route;

	if (own->engine.state != IBV_QPS_RTS || udp_sport < FIRST_PORT)
		err = refuse(EINVAL, "QP %#x: a source port is from %d on, and for a QP in RTS",
			     qp->qp_num, FIRST_PORT);
	else if (route->link == LINK_UDP || route->flags & (ROUTE_V1 | ROUTE_INFINIBAND))
		err = refuse(
			EOPNOTSUPP,
			"QP %#x: choosing a source port needs RoCE v2, and between hosts --raw",
			qp->qp_num);
	else
		route->flow_label =
			udp_sport == FIRST_PORT ? LABEL_OF_FIRST_PORT : udp_sport - FIRST_PORT;
	lane_end_post_send(own->lane, &own->engine, false);
	return verb_result(err);
}

/* It hands a QP's ECE options to the address handle. urnic defines none, so both have the same. */
EXPORT int mlx5dv_map_ah_to_qp(struct ibv_ah *ah, uint32_t qp_num)
{
	int err = direct_check(__func__, ah->context);

	if (!err && qp_num > QPN_MASK)
		err = refuse(EINVAL, "mlx5dv_map_ah_to_qp refused: %#x is no QP number", qp_num);
	return verb_result(err);
}
