/*
 * Whom a request goes to. Most QPs have one peer. On UD each request names its own, and on XRC the
 * SRQ, which may be in any process of the peer's host. On DC the requester takes on each request's
 * peer as its own (engine/dc_initiator.h).
 */
#pragma once

#include "engine/state.h"

/* In a subnet: whether a packet comes from the port that a path leads to, by any of its LIDs. */
static inline bool is_from_port(const struct route *path, const struct route *from)
{
	return !((from->slid ^ path->dlid) >> from->lmc);
}

/* For a QP that has a link. */
static inline bool is_from_peer(const struct qp *qp, const struct packet *packet)
{
	const struct route *route = packet->route;

	if (qp->link->caps->in_memory)
		return !route && packet->src_qp == qp->dest_qp &&
		       (packet->path_sum == qp->path_sum || !packet->path_sum || !qp->path_sum);
	if (unlikely(qp->route.link == LINK_SUBNET))
		return route && route->link == LINK_SUBNET && is_from_port(&qp->route, route);
	return route && route->link == qp->route.link &&
	       !((route->flags ^ qp->route.flags) & ROUTE_V1) &&
	       gid_equal(&route->sgid, &qp->route.dgid) && gid_equal(&route->dgid, &qp->route.sgid);
}

/* Adds what the request names to a packet from qp_packet(). Returns the link that it takes. */
static inline struct link *request_address(const struct qp *qp, const struct send_wqe *wqe,
					   struct packet *packet)
{
	const struct wqe_datagram *to = &wqe->datagram;

	if (unlikely(qp->kind == QP_XRC_SEND))
		packet->srq = wqe->remote.srq & QPN_MASK;
	if (qp->kind != QP_UD)
		return qp->link;
	packet->route = &to->route;
	packet->dest_qp = to->qpn;
	packet->qkey = to->qkey & QKEY_FROM_QP ? qp->attr.qkey : to->qkey;
	return qp->engine->links[to->route.link];
}

/* The number by which the links find the lane that owes a reliable QP its next answer. */
static inline uint32_t awaited_peer(const struct qp *qp)
{
	return qp->kind == QP_XRC_SEND ? qp_wqe(qp, qp->sq.tail)->remote.srq & QPN_MASK
				       : qp->dest_qp;
}

/*
 * On XRC, whether the next WQE may follow those in flight. SRQs of different lanes get their
 * packets by different ways, so one would overtake the other and be sent again. Within a lane, only
 * a response that is still due needs the earlier SRQ's PD.
 */
static inline bool xrc_may_follow(const struct qp *qp, const struct send_wqe *wqe)
{
	for (uint32_t at = qp->req.next; at != qp->sq.tail; at--) {
		const struct send_wqe *earlier = qp_wqe(qp, at - 1);

		if (!wqe_is_local(earlier))
			return earlier->remote.srq == wqe->remote.srq ||
			       (qpn_lane_id(earlier->remote.srq) == qpn_lane_id(wqe->remote.srq) &&
				!qp->req.awaited);
	}
	return true;
}
