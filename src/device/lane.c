/* What the verbs ask of a QP on its lane, other than posting. */
#include "device/lane.h"

#include "base/identity.h"
#include "base/log.h"
#include "device/sockets.h"
#include "device/wiring.h"
#include "engine/migration.h"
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

static int check_path(const struct qp_standing *qp, const struct qp_change *change)
{
	enum ibv_mtu mtu = change->mask & IBV_QP_PATH_MTU ? change->attr->path_mtu : qp->path_mtu;

	if (route_is_multicast(&change->route))
		return refuse(
			EINVAL,
			"QP %#x: modify_qp: a connected QP's dgid cannot be a multicast address",
			qp->qpn);
	if (change->route.link == LINK_LOCAL && mtu > change->local_mtu)
		return mistake(
			EINVAL,
			"QP %#x: a path MTU of %d does not fit the interface, which allows %d",
			qp->qpn, MTU_BYTES(mtu), MTU_BYTES(change->local_mtu));
	if (change->route.link == LINK_LOCAL || mtu <= change->port_mtu)
		return 0;
	complain(
		"QP %#x: a path MTU of %d does not fit the interface, which allows %d; use the port's active_mtu, or raise the interface's MTU",
		qp->qpn, MTU_BYTES(mtu), MTU_BYTES(change->port_mtu));
	return EINVAL;
}

int lane_check_change(const struct lane *lane, const struct qp_standing *qp,
		      const struct qp_change *change)
{
	enum ibv_qp_state to = qp_target(qp->state, change->attr, change->mask);

	if (lane->dead && to != IBV_QPS_ERR && to != IBV_QPS_RESET)
		return refuse(
			EIO,
			"QP %#x: modify_qp refused: the device has failed, or the QP is the parent process's",
			qp->qpn);

	int err = qp_check_modify(qp, change->attr, change->mask);

	if (!err && qp->state == IBV_QPS_RESET && to == IBV_QPS_ERR)
		err = mistake(EINVAL, "QP %#x: modify_qp RESET->ERR: there is no such transition",
			      qp->qpn);
	if (!err && change->mask & IBV_QP_RATE_LIMIT)
		err = check_rate(change->attr->rate_limit);
	if (!err)
		err = change->route_err;
	if (!err && change->mask & IBV_QP_ALT_PATH && route_is_multicast(&change->alternate))
		err = refuse(EINVAL, "QP %#x: modify_qp: its alternate path leads to a group",
			     qp->qpn);
	if (!err && change->mask & IBV_QP_AV)
		err = check_path(qp, change);
	return err;
}

int lane_modify_qp(struct lane *lane, struct qp *qp, const struct qp_change *change)
{
	struct route route = route_for(qp->kind, change->route);

	lane_lock(lane);
	lane_drain(lane);
	if (change->mask & IBV_QP_STATE &&
	    (change->attr->qp_state == IBV_QPS_RESET || change->attr->qp_state == IBV_QPS_ERR))
		lane_revoke_qp(lane, qp);

	uint32_t dest_qp = change->mask & IBV_QP_DEST_QPN ? change->attr->dest_qp_num : qp->dest_qp;
	struct qp_standing standing = qp_standing(qp);
	int err = lane_check_change(lane, &standing, change);

	if (!err && change->mask & IBV_QP_AV)
		err = lane_choose_link(lane, &route, dest_qp);
	if (!err) {
		bool used_network = lane_uses_network(lane, qp);

		lane->engine.port.mtu = change->port_mtu;
		qp_modify(qp, change->attr, change->mask, &route);
		migration_modify(qp, change->attr, change->mask, &change->alternate);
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

int lane_schedule_qp(struct lane *lane, struct qp *qp, uint32_t requests, uint32_t responses)
{
	int err = 0;

	lane_lock(lane);
	if (qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS)
		pacer_join(qp, requests, responses);
	else
		err = refuse(EINVAL, "QP %#x: it gets a scheduling element only in RTR or RTS",
			     qp_number(qp));
	lane_end_change(lane);
	return err;
}

void lane_give_resources(struct lane *lane, struct qp *qp, struct resource *resources,
			 uint32_t count)
{
	lane_lock(lane);
	qp_give_resources(qp, resources, count);
	lane_unlock(lane);
}

void lane_query_qp(struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr)
{
	lane_lock(lane);
	lane_drain(lane);
	qp_query(qp, attr);
	lane_unlock(lane);
}

bool lane_peek_qp(struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr)
{
	if (lane_is_dead(lane))
		return false;
	lane_lock(lane);

	bool attached = engine_find_qp(&lane->engine, qp_number(qp)) == qp;

	if (attached)
		qp_query(qp, attr);
	lane_unlock(lane);
	return attached;
}

/* Makes sure of the socket for raw packet QPs. Returns 0 or an errno. */
static int listen_for_frames(struct lane *lane)
{
	const struct ethernet_interface *home = &lane->ethernet.home;

	if (lane->dead)
		return EIO;
	if (!list_empty(&lane->engine.rules))
		return 0;

	int fd = packet_socket_frames(home->ifindex, home->mac);

	return fd < 0 ? errno
		      : lane_add_socket(lane, (struct lane_socket){ fd, SOCKET_RAW_FRAMES });
}

int lane_add_rule(struct lane *lane, struct steering_rule *rule)
{
	lane_lock(lane);

	int err = listen_for_frames(lane);

	if (err) {
		explain("create_flow refused: cannot listen on the interface: %s",
			strerrordesc_np(err));
	} else {
		lane_drain(lane);
		steering_add(&lane->engine, rule);
	}
	lane_unlock(lane);
	return err;
}

void lane_remove_rule(struct lane *lane, struct steering_rule *rule)
{
	lane_lock(lane);
	lane_drain(lane);
	list_remove(&rule->node);
	if (list_empty(&lane->engine.rules))
		lane_remove_sockets(lane, SOCKET_RAW_FRAMES, &in6addr_any);
	lane_unlock(lane);
}

struct lane *lane_adopt_orphan(struct qp *qp)
{
	static struct lane orphanage;

	store_relaxed(&orphanage.dead, true);
	store_relaxed(&orphanage.engine.wakeups, &orphanage.wakeups);
	qp->engine = &orphanage.engine;
	return &orphanage;
}
