/* Checks a datagram, and puts it behind its GRH in the next receive. */
#include "engine/datagram.h"

#include "base/log.h"
#include "engine/completion.h"
#include "engine/gate/gate.h"
#include "engine/partition.h"
#include "engine/tracing.h"
#include "wire/network.h"
#include "wire/offload.h"
#include "wire/transport.h"

/* ConnectX reports the kind of packet in a receive's service level, and UCX relies on it. */
#define SL_ROCE_V1 0
#define SL_ROCE_V2_IPV6 1
#define SL_ROCE_V2_IPV4 2

/* A multicast LID is any other, but both ends must be of one link layer. A subnet's tables have
 * seen to it. */
static bool is_for_our_lid(const struct packet *packet, uint16_t lid)
{
	return packet->route->dlid == lid || packet->route->link == LINK_SUBNET ||
	       (packet->dest_qp == QPN_MULTICAST && packet->route->dlid && lid);
}

static bool admit(struct qp *qp, const struct packet *packet)
{
	struct counters *counters = qp->engine->counters;

	if (unlikely(!(packet_traits(packet) & HAS_DETH)))
		return drop(counters, COUNT_RCV_ERRORS,
			    "QP %#x: dropped a datagram with opcode %#x", qp_number(qp),
			    packet->opcode);
	if (unlikely(!is_for_our_lid(packet, qp->engine->port.lid)))
		return drop(
			counters, COUNT_FOREIGN,
			"QP %#x: dropped a datagram from QP %#x: it is for LID %u, and ours is %u",
			qp_number(qp), packet->src_qp, packet->route->dlid, qp->engine->port.lid);
	if (unlikely(packet->qkey != qp->attr.qkey))
		return drop(
			counters, COUNT_BAD_QKEY,
			"QP %#x: dropped a datagram from QP %#x: its Q_Key is %#x, and ours is %#x",
			qp_number(qp), packet->src_qp, packet->qkey, qp->attr.qkey);
	trace_arrival(qp, packet);

	int err = take_recv_for(qp, GRH_SIZE + packet->length);

	if (unlikely(err == ENOENT))
		trace_no_receive(qp, packet);
	/* Anyone can send a datagram, so one that is too long must not break the QP. */
	if (unlikely(err == EMSGSIZE))
		return drop(
			counters, COUNT_RESP_LOCAL_LENGTH,
			"QP %#x: dropped a datagram from QP %#x: the receive has no room for its %u bytes and the GRH's 40",
			qp_number(qp), packet->src_qp, packet->length);
	if (unlikely(err))
		return drop(counters, COUNT_OUT_OF_BUFFER,
			    "QP %#x: dropped a datagram from QP %#x: no receive is posted",
			    qp_number(qp), packet->src_qp);
	return true;
}

static uint8_t service_level(const struct route *route)
{
	if (route->flags & ROUTE_INFINIBAND)
		return route->sl;
	if (route->flags & ROUTE_V1)
		return SL_ROCE_V1;
	return gid_is_ipv4(&route->dgid) ? SL_ROCE_V2_IPV4 : SL_ROCE_V2_IPV6;
}

void datagram_receive(struct qp *qp, const struct packet *packet)
{
	const struct route *route = packet->route;
	bool has_grh = !(route->flags & ROUTE_NO_GRH);
	uint8_t grh[GRH_SIZE];

	if (!admit(qp, packet))
		return;

	network_build_grh(grh, packet->route, transport_size(packet));

	enum ibv_wc_status status = fill_recv(qp, 0, grh, has_grh ? GRH_SIZE : 0, COPY_PLAIN);

	if (!status)
		status = fill_recv(qp, GRH_SIZE, packet->payload, packet->length, COPY_LAST);
	if (unlikely(status == IBV_WC_LOC_PROT_ERR) && key_pending()) {
		(void)drop(
			qp->engine->counters, COUNT_OUT_OF_BUFFER,
			"QP %#x: dropped a datagram from QP %#x: the receive's memory cannot be written now",
			qp_number(qp), packet->src_qp);
		return;
	}
	if (unlikely(status)) {
		fail_recv(qp, status);
		qp_enter_error(qp);
		return;
	}

	struct cqe cqe = {
		.wc.opcode = IBV_WC_RECV,
		.wc.byte_len = GRH_SIZE + packet->length,
		.wc.src_qp = packet->src_qp,
		.wc.wc_flags = has_grh ? IBV_WC_GRH : 0,
		.wc.slid = route_source_lid(route),
		.wc.dlid_path_bits =
			route->link == LINK_SUBNET ? lid_path_bits(route->dlid, route->lmc) : 0,
		.wc.pkey_index = qp->pkey_index,
		.wc.sl = service_level(route),
		.solicited = packet->solicited,
		.vlan_tag = route_vlan_tag(route),
	};
	if (packet_traits(packet) & HAS_IMM) {
		cqe.wc.wc_flags |= IBV_WC_WITH_IMM;
		cqe.wc.imm_data = htobe32(packet->imm);
	}
	if (qp->checks_ip && ipoib_verify(packet->payload, packet->length))
		cqe.wc.wc_flags |= IBV_WC_IP_CSUM_OK;
	qp->resp.bytes += packet->length;
	complete_recv(qp, &cqe);
}

void datagram_receive_multicast(struct engine *engine, const struct packet *packet)
{
	count(engine->counters, COUNT_MULTICAST_RCV);
	list_for_each(attachment, &engine->attachments, struct attachment, node) {
		struct qp *qp = attachment->qp;
		bool own = (packet->route->link == LINK_LOCAL ||
			    packet->route->flags & ROUTE_LOOPED) &&
			   packet->src_qp == qp_number(qp);

		if (!gid_equal(&attachment->group, &packet->route->dgid) || !qp_receives(qp) ||
		    (own && attachment->block_own) || !is_in_partition(engine, qp, packet))
			continue;
		if (qp_keeps(qp, packet))
			gate_keep(qp, packet);
		else
			datagram_receive(qp, packet);
	}
}
