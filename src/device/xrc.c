/* Opens XRC domains and receive QPs at the agent, and changes their shared state. */
#include "device/xrc.h"

#include "base/log.h"
#include "device/lanes.h"
#include "device/regions.h"
#include "engine/qp.h"
#include "engine/transitions.h"
#include "engine/xrc_responder.h"

static struct xrc_target *target_of(const struct lane *lane, const struct xrc_handle *handle)
{
	return &lane->xrc->engine.targets[handle->target];
}

lane_set xrc_lanes(void)
{
	lane_set lanes = 0;

	for_each_lane(lane, &card.table, ALL_LANES)
		if (load_acquire(&lane->xrc))
			lanes |= lane_as_set(lane);
	return lanes;
}

/* The card's mutex is held, as for the next. */
static int prepare(struct lane *lane, struct key_table *keys)
{
	struct lane_xrc *xrc = lane->xrc ? NULL : sys_pages(sizeof(*xrc));

	if (!xrc)
		return lane->xrc ? 0 : ENOMEM;
	list_init(&xrc->handles);
	xrc->shared = lane->commons->shared;
	xrc->engine.targets = xrc->shared->xrc.targets;
	xrc->engine.keys = keys;
	xrc->engine.announce = xrc_announce;
	lane_lock(lane);
	store_release(&lane->xrc, xrc);
	lane->engine.xrc = &xrc->engine;
	lane_unlock(lane);
	return 0;
}

/* The agent has taken all that a dead lane had open, and a forked child's is still its parent's. */
static int call(const struct lane *lane, struct message_xrc *request)
{
	struct message message = { .type = MESSAGE_XRC, .xrc = *request };

	message.xrc.lane_id = lane->engine.lane_id;

	int err = lane_is_dead(lane) ? EIO : card_call(&message);

	if (!err)
		*request = message.xrc;
	return err;
}

int lane_open_domain(struct lane *lane, struct message_xrc *request)
{
	struct key_table *keys = regions_table();

	request->what = XRC_OPEN_DOMAIN;
	card_lock();

	int err = lane_is_dead(lane) ? EIO : prepare(lane, keys) ?: call(lane, request);

	if (!err)
		lane->xrc->domain_handles[request->domain]++;
	card_unlock();
	return err;
}

void lane_close_domain(struct lane *lane, uint32_t domain)
{
	card_lock();
	if (!--lane->xrc->domain_handles[domain])
		call(lane, &(struct message_xrc){ XRC_CLOSE_DOMAIN, .domain = domain });
	card_unlock();
}

int lane_open_target(struct lane *lane, struct xrc_handle *handle, bool create)
{
	struct message_xrc request = { create ? XRC_CREATE_TARGET : XRC_OPEN_TARGET,
				       .domain = handle->domain, .target = handle->target };

	card_lock();

	int err = call(lane, &request);

	if (!err) {
		handle->target = request.target;
		lane->xrc->target_handles[handle->target]++;
		lane_lock(lane);
		handle->life = xrc_progress(target_of(lane, handle)).life;
		handle->told = load_acquire(&target_of(lane, handle)->events);
		list_append(&lane->xrc->handles, &handle->node);
		lane_unlock(lane);
	}
	card_unlock();
	return err;
}

void lane_close_target(struct lane *lane, struct xrc_handle *handle)
{
	card_lock();
	lane_lock(lane);
	lane_drain(lane);
	list_remove(&handle->node);
	lane_unlock(lane);
	if (!--lane->xrc->target_handles[handle->target] &&
	    !call(lane, &(struct message_xrc){ XRC_CLOSE_TARGET, .domain = handle->domain,
					       .target = handle->target })) {
		lane_lock(lane);
		xrc_follow_all(&lane->engine);
		lane_end_change(lane);
	}
	card_unlock();
}

bool lane_fail_target(struct lane *lane, uint32_t number)
{
	if (!lane->xrc || lane->dead)
		return false;
	list_for_each(handle, &lane->xrc->handles, struct xrc_handle, node) {
		struct xrc_target *target = target_of(lane, handle);

		if (handle->target != number)
			continue;
		if (xrc_fail(target, xrc_progress(target).life)) {
			explain("QP %#x: moves to ERR, as `urnic fault` asks", number);
			atomic_or(&target->events, 1U << IBV_EVENT_QP_FATAL);
			xrc_announce(&lane->engine, number);
		}
		lane_take_xrc_news(lane);
		lane_kick(lane);
		return true;
	}
	return false;
}

static void query(const struct lane *lane, const struct xrc_handle *handle,
		  struct ibv_qp_attr *attr)
{
	const struct xrc_target *target = target_of(lane, handle);
	union xrc_progress now = xrc_progress(target);
	struct xrc_settings settings;

	xrc_read_settings(target, &settings);
	*attr = settings.attr;
	attr->qp_state = attr->cur_qp_state = lane->dead ? IBV_QPS_ERR : now.state;
	attr->rq_psn = now.psn;
}

void lane_query_target(struct lane *lane, const struct xrc_handle *handle, struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET };
	lane_lock(lane);
	lane_drain(lane);
	if (list_linked(&handle->node))
		query(lane, handle, attr);
	lane_unlock(lane);
}

bool lane_peek_target(struct lane *lane, const struct xrc_handle *handle, struct ibv_qp_attr *attr)
{
	if (lane_is_dead(lane))
		return false;
	lane_lock(lane);

	bool open = list_linked(&handle->node);

	if (open)
		query(lane, handle, attr);
	lane_unlock(lane);
	return open;
}

static void change_target(struct xrc_target *target, const struct qp_change *change,
			  const struct route *route)
{
	const struct ibv_qp_attr *attr = change->attr;
	union xrc_progress seen = xrc_progress(target), next;
	struct xrc_settings settings;

	xrc_read_settings(target, &settings);
	qp_store_attributes(&settings.attr, attr, change->mask);
	if (change->mask & IBV_QP_AV)
		settings.route = *route;
	if (change->mask & IBV_QP_DEST_QPN)
		settings.attr.dest_qp_num = attr->dest_qp_num & QPN_MASK;
	xrc_write_settings(target, &settings);
	do {
		next = seen;
		/* It may have failed meanwhile. */
		if (change->mask & IBV_QP_STATE && seen.state != IBV_QPS_ERR)
			next.state = attr->qp_state & 7;
		if (change->mask & IBV_QP_RQ_PSN)
			next.psn = attr->rq_psn & PSN_MASK;
	} while (!xrc_advance(target, &seen, next));
}

int lane_modify_target(struct lane *lane, const struct xrc_handle *handle,
		       const struct qp_change *change)
{
	struct xrc_target *target = target_of(lane, handle);
	struct route route = route_for(QP_XRC_RECV, change->route);
	struct ibv_qp_attr now;

	lane_lock(lane);
	lane_drain(lane);
	query(lane, handle, &now);

	struct qp_standing standing = { .qpn = handle->target,
					.kind = QP_XRC_RECV,
					.state = now.qp_state,
					.path_mtu = now.path_mtu,
					.in_subnet = lane->engine.port.pkeys };
	enum ibv_qp_state to = qp_target(now.qp_state, change->attr, change->mask);
	int err = lane_check_change(lane, &standing, change);

	if (!err && !lane->dead) {
		if (to == IBV_QPS_RESET)
			xrc_reset(target);
		else
			change_target(target, change, &route);
		if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) {
			xrc_announce(&lane->engine, handle->target);
			lane_take_xrc_news(lane);
		}
	}
	lane_end_change(lane);
	return err;
}
