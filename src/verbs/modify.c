/* Modifying, querying and draining QPs. */
#include <infiniband/urnicdv.h>
#include <stdlib.h>

#include "base/identity.h"
#include "device/wiring.h"
#include "engine/congestion.h"
#include "engine/qp.h"
#include "engine/transitions.h"
#include "host/interfaces.h"
#include "verbs/ah.h"
#include "verbs/check/sends.h"
#include "verbs/ops.h"

static int check_rate(uint32_t kbps)
{
	return kbps <= PORT_GBPS * 1000000U
		       ? 0
		       : refuse(EINVAL, "rate limit refused: %u kb/s exceed the port's rate", kbps);
}

static int check_path(const struct verbs_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		      const struct route *route, enum ibv_mtu port_mtu)
{
	enum ibv_mtu mtu = mask & IBV_QP_PATH_MTU ? attr->path_mtu : qp->engine.attr.path_mtu;

	if (route->link == LINK_MULTICAST)
		return refuse(
			EINVAL,
			"QP %#x: modify_qp: a connected QP's dgid cannot be a multicast address",
			qp->ibv.qp_num);
	if (route->link == LINK_LOCAL || mtu <= port_mtu)
		return 0;
	complain(
		"QP %#x: a path MTU of %d does not fit the interface, which allows %d; use the port's active_mtu, or raise the interface's MTU",
		qp->ibv.qp_num, 128 << mtu, 128 << port_mtu);
	return EINVAL;
}

static int check_modify(struct verbs_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	enum ibv_qp_state to = qp_target(&qp->engine, attr, mask);

	if (qp->lane->dead && to != IBV_QPS_ERR && to != IBV_QPS_RESET)
		return refuse(
			EIO,
			"QP %#x: modify_qp refused: the device has failed, or the QP is the parent process's",
			qp->ibv.qp_num);
	return qp_check_modify(&qp->engine, attr, mask)
		       ?: mask & IBV_QP_RATE_LIMIT ? check_rate(attr->rate_limit)
						   : 0;
}

static int provide_depth(struct verbs_qp *qp, uint32_t depth)
{
	if (depth <= BUILT_IN_RESOURCES || qp->resources)
		return 0;
	qp->resources = calloc(MAX_RD_ATOMIC, sizeof(struct resource));
	if (!qp->resources)
		return refuse(ENOMEM, "QP %#x: modify_qp failed: no memory for %u READs",
			      qp->ibv.qp_num, depth);
	lane_lock(qp->lane);
	qp_deepen(&qp->engine, qp->resources);
	lane_unlock(qp->lane);
	return 0;
}

/* A send cannot report a lack of descriptors, so the sockets that it may need are opened before. */
static int provide_senders(const struct verbs_qp *qp, const struct ibv_qp_attr *attr,
			   unsigned int mask, const struct route *route)
{
	if (!settings_get()->netdev_count || qp->lane->dead)
		return 0;
	if (qp->engine.service == SERVICE_UD && mask & IBV_QP_STATE &&
	    attr->qp_state == IBV_QPS_RTR) {
		int err = card_open_senders(true) ?: card_open_senders(false);

		/* A kernel may lack IPv6. */
		return err == EAFNOSUPPORT ? 0 : err;
	}
	return mask & IBV_QP_AV && route->link != LINK_LOCAL
		       ? card_open_senders(gid_is_ipv4(&route->dgid))
		       : 0;
}

EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask)
{
	struct verbs_qp *qp = to_qp(ibv);
	struct lane *lane = qp->lane;
	unsigned int mask = (unsigned int)attr_mask;
	struct route route = { 0 };
	struct port_info info;

	int injected = context_check_open(ibv->context) ?: injected_failure(TARGET_MODIFY_QP);

	if (injected)
		return verb_result(injected);

	/* Outside the lock, since it asks the kernel; but a wrong mask is the error to report
	 * first. */
	int address_err = mask & IBV_QP_AV ? ah_resolve(ibv->context, &attr->ah_attr, &route) : 0;

	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC && provide_depth(qp, attr->max_dest_rd_atomic))
		return verb_result(ENOMEM);
	if (!address_err)
		address_err = provide_senders(qp, attr, mask, &route);
	port_info_get(&info, false);
	lane_lock(lane);
	/* What arrived in the old state is dealt with in the old state. */
	lane_drain(lane);
	int err = check_modify(qp, attr, mask) ?: address_err ?: mask & IBV_QP_AV ? check_path(qp, attr, mask, &route, info.mtu) : 0;
	if (!err && mask & IBV_QP_AV)
		err = lane_choose_link(lane, &route,
				       mask & IBV_QP_DEST_QPN ? attr->dest_qp_num
							      : qp->engine.dest_qp);
	if (!err) {
		bool used_network = lane_uses_network(lane, &qp->engine);

		qp_modify(&qp->engine, attr, mask, &route, info.mtu);
		lane_count_network(lane, lane_uses_network(lane, &qp->engine) - used_network);
		lane_kick(lane);
		if (checking)
			check_modified(qp);
		ibv->state = qp->engine.state;
		qp->was_modified = true;
	}
	lane_unlock(lane);
	return verb_result(err);
}

EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	struct verbs_qp *qp = to_qp(ibv);

	if (reentered())
		return verb_result(EDEADLK);
	lane_lock(qp->lane);
	lane_drain(qp->lane);
	qp_query(&qp->engine, attr);
	if (attr_mask & IBV_QP_STATE)
		ibv->state = attr->qp_state;
	lane_unlock(qp->lane);

	attr->cap = qp_capacity(qp);
	if (init_attr)
		*init_attr =
			(struct ibv_qp_init_attr){ ibv->qp_context,   ibv->send_cq, ibv->recv_cq,
						   ibv->srq,	      attr->cap,    ibv->qp_type,
						   !!qp->always_flags };
	return 0;
}

/* Only a message's last bytes are sure to land last, which is less than this verb asks. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp;
	(void)op;
	(void)flags;
	return 0;
}

static int modify_rate_limit(struct ibv_qp *ibv, struct ibv_qp_rate_limit_attr *attr)
{
	struct verbs_qp *qp = to_qp(ibv);
	int err = attr->comp_mask
			  ? refuse(EOPNOTSUPP, "modify_qp_rate_limit refused: unknown comp_mask")
			  : check_rate(attr->rate_limit);

	if (reentered())
		return verb_result(EDEADLK);
	lane_lock(qp->lane);
	if (!err && qp->engine.state != IBV_QPS_RTS)
		err = refuse(EINVAL, "QP %#x: modify_qp_rate_limit refused: the QP is not in RTS",
			     ibv->qp_num);
	if (!err) {
		pacer_set(&qp->engine, attr->rate_limit, attr->max_burst_sz);
		lane_kick(qp->lane);
	}
	lane_unlock(qp->lane);
	return verb_result(err);
}

/* The flush is over when the modification returns, so no marker request has to fit in the queue. */
EXPORT int urnicdv_drain_sq(struct ibv_qp *qp)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

EXPORT int urnicdv_drain_rq(struct ibv_qp *qp)
{
	return urnicdv_drain_sq(qp);
}

void modify_set_ops(struct verbs_context *verbs)
{
	verbs->modify_qp_rate_limit = modify_rate_limit;
}
