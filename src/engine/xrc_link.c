/* Makes XRC packets of an RC QP's. */
#include "engine/xrc_link.h"

#define qp_of(link) container_of(link, struct qp, xrc_link)

/* Looked up each time, since the filter comes and goes. */
static struct link *real_link(const struct qp *qp)
{
	return qp->engine->links[qp->route.link];
}

static uint32_t srq_at(const struct qp *qp, uint32_t position)
{
	return ((const struct send_wqe *)wq_at(&qp->sq, position))->remote.srq;
}

static struct packet translate(const struct qp *qp, struct packet packet)
{
	if (packet.opcode != OPCODE_CNP)
		packet.opcode |= SERVICE_XRC;
	if (packet_traits(&packet) & HAS_XRCETH)
		packet_aim_at_srq(&packet, srq_at(qp, qp->req.next));
	return packet;
}

static void reserve(struct link *link, const struct packet *plain, struct tx_buffer *buffer)
{
	struct packet packet = translate(qp_of(link), *plain);

	link_reserve(real_link(qp_of(link)), &packet, buffer);
}

static void commit(struct link *link, const struct packet *plain)
{
	struct packet packet = translate(qp_of(link), *plain);

	if (packet_traits(&packet) & HAS_XRCETH)
		count_by(qp_of(link)->engine->counters, COUNT_XMIT_BYTES, XRCETH_SIZE);
	link_commit(real_link(qp_of(link)), &packet);
}

static bool peer_is_behind(struct link *link, uint32_t src_qp, uint32_t dest_qp)
{
	const struct qp *qp = qp_of(link);

	(void)dest_qp;
	return real_link(qp)->ops->peer_is_behind(real_link(qp), src_qp, srq_at(qp, qp->sq.tail));
}

void xrc_link_insert(struct qp *qp)
{
	static const struct link_ops blind = { reserve, commit };
	static const struct link_ops seeing = { reserve, commit, .peer_is_behind = peer_is_behind };

	qp->xrc_link =
		(struct link){ qp->link->ops->peer_is_behind ? &seeing : &blind, qp->link->caps };
	qp->link = &qp->xrc_link;
}

/*
 * SRQs of different lanes get their packets by different ways, so one would overtake the other and
 * be sent again. Within a lane, only a response that is still due needs the earlier SRQ's PD.
 */
NOINLINE bool xrc_may_start(const struct qp *qp, const struct send_wqe *wqe)
{
	for (uint32_t at = qp->req.next; !wqe_is_local(wqe) && at != qp->sq.tail; at--) {
		const struct send_wqe *earlier = wq_at(&qp->sq, at - 1);

		if (!wqe_is_local(earlier))
			return earlier->remote.srq == wqe->remote.srq ||
			       (qpn_lane_id(earlier->remote.srq) == qpn_lane_id(wqe->remote.srq) &&
				!qp->req.awaited);
	}
	return true;
}
