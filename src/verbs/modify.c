/* Modifying, querying and draining QPs. */
#include <infiniband/urnicdv.h>
#include <linux/capability.h>
#include <stdlib.h>

#include "host/interfaces.h"
#include "verbs/ah.h"
#include "verbs/limits.h"
#include "verbs/ops.h"
#include "verbs/watch/watch.h"

/* A Q_Key with this bit is for privileged programs. */
#define CONTROLLED_QKEY 0x80000000U

static int check_rate_limits(const struct verbs_qp *qp)
{
	return qp_has_frames(&qp->engine)
		       ? 0
		       : check_feature("modify_qp", "rate limits on this type of QP",
				       LIMIT_RATE_LIMITS);
}

/* What depends on the card and on the caller, and not on the QP's state. */
static int check_allowed(const struct verbs_qp *qp, const struct ibv_qp_attr *attr,
			 unsigned int mask)
{
	int err = 0;

	if (wary() && mask & IBV_QP_QKEY && attr->qkey & CONTROLLED_QKEY &&
	    !process_has_host_capability(CAP_NET_RAW))
		err = mistake(
			EPERM,
			"QP %#x: modify_qp: Q_Key %#x has its top bit set, which needs CAP_NET_RAW",
			qp->ibv.qp_num, attr->qkey);
	if (!err && mask & IBV_QP_MAX_QP_RD_ATOMIC)
		err = check_limit("modify_qp", "max_rd_atomic", attr->max_rd_atomic,
				  LIMIT_SENT_READS);
	if (!err && mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		err = check_limit("modify_qp", "max_dest_rd_atomic", attr->max_dest_rd_atomic,
				  LIMIT_SERVED_READS);
	if (!err && mask & IBV_QP_RATE_LIMIT && attr->rate_limit)
		err = check_rate_limits(qp);
	return err;
}

/* A program that takes the MTU that urnic has told it would take the card's as well. */
static uint8_t local_mtu(const struct port_info *info)
{
	return wary() && !provider()->takes_any_mtu ? MAX(info->interface_mtu, largest_told_mtu())
						    : IBV_MTU_4096;
}

static int provide_depth(struct verbs_qp *qp, uint32_t depth)
{
	uint32_t count = depth <= MIN_RESOURCES ? MIN_RESOURCES : MAX_RD_ATOMIC;

	if (qp->engine.kind != QP_RC || count <= qp->engine.resource_count)
		return 0;

	struct resource *resources = calloc(count, sizeof(*resources));

	if (!resources)
		return refuse(ENOMEM, "QP %#x: modify_qp failed: no memory for %u READs",
			      qp->ibv.qp_num, depth);
	lane_give_resources(qp->lane, &qp->engine, resources, count);
	free(qp->resources);
	qp->resources = resources;
	return 0;
}

/* A send cannot report a lack of descriptors, so the sockets that it may need are opened before. */
static int provide_senders(const struct verbs_qp *qp, const struct ibv_qp_attr *attr,
			   unsigned int mask, const struct route *route)
{
	if (!settings_get()->netdev_count || lane_is_dead(qp->lane))
		return 0;
	if (qp->engine.kind == QP_UD && mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RTR)
		return card_open_all_senders();
	if (mask & IBV_QP_AV && route->link != LINK_LOCAL)
		return card_open_senders(gid_is_ipv4(&route->dgid));
	return 0;
}

EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask)
{
	struct verbs_qp *qp = to_qp(ibv);
	struct ibv_qp_attr without_atomics;
	struct qp_change change = { attr,
				    (unsigned int)attr_mask & ~qp_kinds[qp->engine.kind].ignored };
	struct port_info info;
	int err = context_check_open(ibv->context) ?: injected_failure(TARGET_MODIFY_QP) ?: check_allowed(qp, attr, change.mask);

	if (err)
		return verb_result(err);
	if (qp->rss_table)
		return verb_result(refuse(
			EOPNOTSUPP,
			"QP %#x: modify_qp refused: an RSS QP has no states; its work queues have",
			ibv->qp_num));
	/* Such a card takes the flag, and still executes no atomic. */
	if (!device_limit(LIMIT_ATOMICS)) {
		without_atomics = *attr;
		without_atomics.qp_access_flags &= ~IBV_ACCESS_REMOTE_ATOMIC;
		change.attr = &without_atomics;
	}
	if (change.mask & IBV_QP_AV)
		change.route_err = ah_resolve(ibv->context, &attr->ah_attr, &change.route);
	if (change.mask & IBV_QP_MAX_DEST_RD_ATOMIC && provide_depth(qp, attr->max_dest_rd_atomic))
		return verb_result(ENOMEM);
	if (!change.route_err)
		change.route_err = provide_senders(qp, attr, change.mask, &change.route);
	port_info_get(&info, false);
	change.port_mtu = info.mtu;
	change.local_mtu = local_mtu(&info);
	err = qp->engine.kind == QP_XRC_RECV ? lane_modify_target(qp->lane, &qp->target, &change)
					     : lane_modify_qp(qp->lane, &qp->engine, &change);
	if (err)
		return verb_result(err);

	enum ibv_qp_state state = load_relaxed(&qp->engine.state);

	if (change.mask & IBV_QP_AV)
		gid_hold_set(&qp->gid, ah_gid_slot(ibv->context, &attr->ah_attr));
	if (qp->xrcd)
		state = change.mask & IBV_QP_STATE ? attr->qp_state : ibv->state;
	if (qp->send_watch && (state == IBV_QPS_RESET || state == IBV_QPS_ERR))
		watch_stopped(qp, state);
	store_relaxed(&ibv->state, state);
	store_relaxed(&qp->was_modified, true);
	return 0;
}

EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	struct verbs_qp *qp = to_qp(ibv);

	int err = reentered() ? EDEADLK : context_check_handle(ibv->context) ?: context_check_present(ibv->context);

	if (err)
		return verb_result(err);
	if (qp->engine.kind == QP_XRC_RECV)
		lane_query_target(qp->lane, &qp->target, attr);
	else
		lane_query_qp(qp->lane, &qp->engine, attr);
	if (attr_mask & IBV_QP_STATE)
		store_relaxed(&ibv->state, attr->qp_state);

	attr->cap = qp->cap;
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

	int err = reentered() ? EDEADLK : context_check_handle(ibv->context) ?: check_rate_limits(qp);

	if (err)
		return verb_result(err);
	if (attr->comp_mask)
		return verb_result(
			refuse(EOPNOTSUPP, "modify_qp_rate_limit refused: unknown comp_mask"));
	return verb_result(lane_limit_rate(qp->lane, &qp->engine, attr));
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
