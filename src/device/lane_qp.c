/* What the verbs ask of a QP on its lane, other than posting. */
#include "base/identity.h"
#include "base/log.h"
#include "device/wiring.h"
#include "device/xrc.h"
#include "engine/pacer.h"
#include "engine/qp.h"
#include "engine/transitions.h"

#define KBPS_PER_GBPS 1000000U
/* IBV_MTU_256 is 1. */
#define MTU_BYTES(mtu) (128 << (mtu))

lane_set lane_as_set(const struct lane *lane)
{
	return 1U << lane->index;
}

static int check_rate(uint32_t kbps)
{
	if (kbps > PORT_GBPS * KBPS_PER_GBPS)
		return refuse(EINVAL, "rate limit refused: %u kb/s exceed the port's rate", kbps);
	return 0;
}

static int check_path(const struct qp *qp, const struct qp_change *change)
{
	enum ibv_mtu mtu =
		change->mask & IBV_QP_PATH_MTU ? change->attr->path_mtu : qp->attr.path_mtu;

	if (change->route.link == LINK_MULTICAST)
		return refuse(
			EINVAL,
			"QP %#x: modify_qp: a connected QP's dgid cannot be a multicast address",
			qp_number(qp));
	if (change->route.link == LINK_LOCAL && mtu > change->local_mtu)
		return mistake(
			EINVAL,
			"QP %#x: a path MTU of %d does not fit the interface, which allows %d",
			qp_number(qp), MTU_BYTES(mtu), MTU_BYTES(change->local_mtu));
	if (change->route.link == LINK_LOCAL || mtu <= change->port_mtu)
		return 0;
	complain(
		"QP %#x: a path MTU of %d does not fit the interface, which allows %d; use the port's active_mtu, or raise the interface's MTU",
		qp_number(qp), MTU_BYTES(mtu), MTU_BYTES(change->port_mtu));
	return EINVAL;
}

int lane_check_change(const struct lane *lane, const struct qp *qp, const struct qp_change *change)
{
	enum ibv_qp_state to = qp_target(qp, change->attr, change->mask);

	if (lane->dead && to != IBV_QPS_ERR && to != IBV_QPS_RESET)
		return refuse(
			EIO,
			"QP %#x: modify_qp refused: the device has failed, or the QP is the parent process's",
			qp_number(qp));

	int err = qp_check_modify(qp, change->attr, change->mask);

	if (!err && qp->state == IBV_QPS_RESET && to == IBV_QPS_ERR)
		err = mistake(EINVAL, "QP %#x: modify_qp RESET->ERR: there is no such transition",
			      qp_number(qp));
	if (!err && change->mask & IBV_QP_RATE_LIMIT)
		err = check_rate(change->attr->rate_limit);
	if (!err)
		err = change->route_err;
	if (!err && change->mask & IBV_QP_AV)
		err = check_path(qp, change);
	return err;
}

int lane_modify_qp(struct lane *lane, struct qp *qp, const struct qp_change *change)
{
	struct route route = change->route;

	/* The lane at the other end differs from request to request, so XRC always has ACKs. */
	if (qp->wire_service == SERVICE_XRC && route.link == LINK_LOCAL)
		route.link = LINK_EXACT;
	if (qp->xrc_handle)
		return lane_modify_target(lane, qp, change, &route);
	lane_lock(lane);
	lane_drain(lane);
	if (change->mask & IBV_QP_STATE &&
	    (change->attr->qp_state == IBV_QPS_RESET || change->attr->qp_state == IBV_QPS_ERR))
		lane_revoke_qp(lane, qp);

	uint32_t dest_qp = change->mask & IBV_QP_DEST_QPN ? change->attr->dest_qp_num : qp->dest_qp;
	int err = lane_check_change(lane, qp, change);

	if (!err && change->mask & IBV_QP_AV)
		err = lane_choose_link(lane, &route, dest_qp);
	if (!err) {
		bool used_network = lane_uses_network(lane, qp);

		lane->engine.port.mtu = change->port_mtu;
		qp_modify(qp, change->attr, change->mask, &route);
		lane_count_network(lane, lane_uses_network(lane, qp) - used_network);
		lane_kick(lane);
	}
	lane_unlock(lane);
	return err;
}

int lane_limit_rate(struct lane *lane, struct qp *qp, const struct ibv_qp_rate_limit_attr *attr)
{
	int err = check_rate(attr->rate_limit);

	lane_lock(lane);
	if (!err && qp->state != IBV_QPS_RTS)
		err = refuse(EINVAL, "QP %#x: modify_qp_rate_limit refused: the QP is not in RTS",
			     qp_number(qp));
	if (!err) {
		pacer_set(qp, attr->rate_limit, attr->max_burst_sz);
		lane_kick(lane);
	}
	lane_unlock(lane);
	return err;
}

void lane_end_change(struct lane *lane)
{
	lane_kick(lane);
	lane_unlock(lane);
}

void lane_deepen_qp(struct lane *lane, struct qp *qp, struct resource *resources)
{
	lane_lock(lane);
	qp_deepen(qp, resources);
	lane_unlock(lane);
}

static void query(const struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr)
{
	if (qp->xrc_handle)
		lane_query_target(lane, qp, attr);
	else
		qp_query(qp, attr);
}

void lane_query_qp(struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr)
{
	lane_lock(lane);
	lane_drain(lane);
	query(lane, qp, attr);
	lane_unlock(lane);
}

bool lane_peek_qp(struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr)
{
	if (lane_is_dead(lane))
		return false;
	lane_lock(lane);

	bool attached = engine_find_qp(&lane->engine, qp_number(qp)) == qp;

	if (attached)
		query(lane, qp, attr);
	lane_unlock(lane);
	return attached;
}

struct lane *lane_adopt_orphan(struct qp *qp)
{
	static struct lane orphanage;

	store_relaxed(&orphanage.dead, true);
	store_relaxed(&orphanage.engine.wakeups, &orphanage.wakeups);
	qp->engine = &orphanage.engine;
	return &orphanage;
}
