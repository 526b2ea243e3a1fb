/* Modifying and querying QPs. */
#include <linux/capability.h>
#include <stdlib.h>

#include "abi/port_view.h"
#include "objects/ah.h"
#include "objects/providers/provider.h"
#include "objects/qp.h"

/* A Q_Key with this bit is for privileged programs. */
#define CONTROLLED_QKEY 0x80000000U

static int check_rate_limits(const struct qp_object *qp)
{
	return kind_has_frames(qp->kind)
		       ? 0
		       : check_feature("modify_qp", "rate limits on this type of QP",
				       LIMIT_RATE_LIMITS);
}

/* What depends on the card and on the caller, and not on the QP's state. */
static int check_allowed(const struct qp_object *qp, const struct ibv_qp_attr *attr,
			 unsigned int mask)
{
	int err = 0;

	if (wary() && mask & IBV_QP_QKEY && attr->qkey & CONTROLLED_QKEY &&
	    !process_has_host_capability(CAP_NET_RAW))
		err = mistake(
			EPERM,
			"QP %#x: modify_qp: Q_Key %#x has its top bit set, which needs CAP_NET_RAW",
			qp->object.number, attr->qkey);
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

static int provide_depth(struct qp_object *qp, uint32_t depth)
{
	uint32_t count = depth <= MIN_RESOURCES ? MIN_RESOURCES : MAX_RD_ATOMIC;

	if (qp->kind != QP_RC || count <= qp->engine.resource_count)
		return 0;

	struct resource *resources = calloc(count, sizeof(*resources)), *old = qp->engine.resources;

	if (!resources)
		return refuse(ENOMEM, "QP %#x: modify_qp failed: no memory for %u READs",
			      qp->object.number, depth);
	lane_give_resources(qp->lane, &qp->engine, resources, count);
	free(old);
	return 0;
}

/* A send cannot report a lack of descriptors, so the sockets that it may need are opened before. */
static int provide_senders(const struct qp_object *qp, const struct ibv_qp_attr *attr,
			   unsigned int mask, const struct route *route)
{
	if (!settings_get()->netdev_count || lane_is_dead(qp->lane))
		return 0;
	if ((qp->kind == QP_UD || kind_is_dc(qp->kind)) && mask & IBV_QP_STATE &&
	    attr->qp_state == IBV_QPS_RTR)
		return card_open_all_senders();
	if (mask & IBV_QP_AV && route->link != LINK_LOCAL && route->link != LINK_SUBNET)
		return card_open_senders(gid_is_ipv4(&route->dgid));
	return 0;
}

int qp_object_modify(struct qp_object *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		     enum ibv_qp_state *state)
{
	const struct context *context = qp->object.context;
	const struct addition *addition = load_acquire(&qp->object.addition);
	struct ibv_qp_attr without_atomics;
	struct qp_change change = { .attr = attr, .mask = mask & ~qp_kinds[qp->kind].ignored };
	struct port_info info;
	int err = context_check_open(context) ?: injected_failure(TARGET_MODIFY_QP);

	if (err || (err = check_allowed(qp, attr, change.mask)))
		return err;
	if (qp->kind == QP_RSS)
		return refuse(
			EOPNOTSUPP,
			"QP %#x: modify_qp refused: an RSS QP has no states; its work queues have",
			qp->object.number);
	/* Such a card takes the flag, and still executes no atomic. */
	if (!device_limit(LIMIT_ATOMICS)) {
		without_atomics = *attr;
		without_atomics.qp_access_flags &= ~IBV_ACCESS_REMOTE_ATOMIC;
		change.attr = &without_atomics;
	}
	if (change.mask & IBV_QP_AV)
		change.route_err = ah_resolve(context, &attr->ah_attr, &change.route);
	if (change.mask & IBV_QP_ALT_PATH && in_subnet() && !change.route_err)
		change.route_err = ah_resolve(context, &attr->alt_ah_attr, &change.alternate);
	if (change.mask & IBV_QP_MAX_DEST_RD_ATOMIC && provide_depth(qp, attr->max_dest_rd_atomic))
		return ENOMEM;
	if (!change.route_err)
		change.route_err = provide_senders(qp, attr, change.mask, &change.route);
	if (addition && addition->before_modify)
		addition->before_modify(qp);
	port_info_get(&info, false);
	change.port_mtu = port_state_of(&info, context->listener.device, false).mtu;
	change.local_mtu = local_mtu(&info);
	err = qp_has_queues(qp) ? lane_modify_qp(qp->lane, &qp->engine, &change)
				: lane_modify_target(qp->lane, &qp->target, &change);
	if (err)
		return err;
	if (change.mask & IBV_QP_AV)
		gid_use_set(&qp->gid, ah_gid_slot(context, &attr->ah_attr));
	if (!qp_has_queues(qp)) {
		if (change.mask & IBV_QP_STATE)
			store_relaxed(state, attr->qp_state);
		return 0;
	}

	enum ibv_qp_state now = load_relaxed(&qp->engine.state);

	if (inspector && (now == IBV_QPS_RESET || now == IBV_QPS_ERR))
		inspector->qp_flushed(qp, now);
	if (now == IBV_QPS_RESET && addition && addition->after_reset)
		addition->after_reset(qp);
	store_relaxed(state, now);
	return 0;
}

int qp_object_limit_rate(struct qp_object *qp, const struct ibv_qp_rate_limit_attr *attr)
{
	int err = reentered() ? EDEADLK : context_check_alive(qp->object.context);

	if (err || (err = check_rate_limits(qp)))
		return err;
	if (attr->comp_mask)
		return refuse(EOPNOTSUPP, "modify_qp_rate_limit refused: unknown comp_mask");
	if (!qp_has_queues(qp))
		return refuse(EINVAL, "QP %#x: modify_qp_rate_limit refused: it sends no requests",
			      qp->object.number);
	return lane_limit_rate(qp->lane, &qp->engine, attr);
}

int qp_object_reset_stream(struct qp_object *qp, uint16_t stream)
{
	int err = context_check_open(qp->object.context);

	if (err)
		return err;
	if (qp->kind != QP_DC_INITIATOR || !qp->engine.initiator->streams ||
	    load_relaxed(&qp->engine.state) != IBV_QPS_RTS)
		return refuse(EINVAL,
			      "QP %#x: it is no DC initiator with streams, or is not in RTS",
			      qp->object.number);
	lane_begin_post(qp->lane);

	struct dc_initiator *dc = qp->engine.initiator;
	uint64_t failed = dc->failed & dc_stream_bit(dc, stream);

	dc->failed &= ~failed;
	lane_end_post_send(qp->lane, &qp->engine, false);
	return failed ? 0
		      : refuse(EINVAL, "QP %#x: its stream %u has had no error", qp->object.number,
			       stream);
}

int qp_object_query(struct qp_object *qp, struct ibv_qp_attr *attr)
{
	int err = context_check_usable(qp->object.context);

	if (err)
		return err;
	if (qp_has_queues(qp))
		lane_query_qp(qp->lane, &qp->engine, attr);
	else if (qp->object.context->closing)
		*attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET };
	else
		lane_query_target(qp->lane, &qp->target, attr);
	attr->cap = qp->cap;
	return 0;
}
