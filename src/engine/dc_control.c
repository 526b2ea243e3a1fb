/* Builds DC's control packets, and hands them to a link. */
#include "engine/dc_control.h"

#include "engine/transmit.h"
#include "wire/mad.h"

/* `packet` has its route, its P_Key and both QP numbers. Without a `sender`, nobody waits for a
 * full link. */
static bool send_control(struct engine *engine, struct sender *sender, struct packet packet,
			 const struct dc_control *control)
{
	struct link *link = engine->links[packet.route->link];
	struct tx_buffer buffer;

	packet.opcode = dc_opcode(control->word);
	packet.migrated = true;
	packet.psn = control->psn & PSN_MASK;
	packet.qkey = control->nonce;
	packet.length = DC_CONTROL_SIZE;
	if (sender)
		sender_reserve(sender, link, &packet, &buffer);
	else
		link_reserve(link, &packet, &buffer);
	if (!buffer.payload)
		return false;
	dc_control_build(buffer.payload, control);
	engine_commit(engine, link, &packet);
	return true;
}

bool dc_send(struct qp *qp, struct sender *sender, const struct dc_control *control)
{
	struct packet packet = { .route = &qp->route,
				 .pkey = qp_pkey(qp),
				 .dest_qp = qp->dest_qp,
				 .src_qp = qp_number(qp) };

	return send_control(qp->engine, sender, packet, control);
}

struct route dc_route_back(const struct packet *packet)
{
	struct route back = route_reverse(packet->route);

	back.link = dc_link(&back);
	back.hop_limit = DEFAULT_HOP_LIMIT;
	if (packet_is_congested(packet))
		back.traffic_class = (back.traffic_class & ~ECN_MASK) | ECN_CAPABLE;
	return back;
}

void dc_answer(struct engine *engine, const struct packet *asked, enum dc_word word)
{
	struct route back = dc_route_back(asked);
	struct packet packet = { .route = &back,
				 .pkey = route_pkey(&back),
				 .dest_qp = asked->src_qp,
				 .src_qp = asked->dest_qp };

	send_control(engine, NULL, packet,
		     &(struct dc_control){ .word = word, .nonce = asked->qkey, .psn = asked->psn });
}

void dc_recall(struct qp *responder)
{
	dc_send(responder, NULL,
		&(struct dc_control){ .word = DC_RECALL,
				      .nonce = dc_responder_of(responder)->nonce });
}

void dc_disconnect(struct qp *initiator)
{
	struct dc_initiator *dc = initiator->initiator;

	if (dc->phase != DC_UNCONNECTED)
		dc_send(initiator, NULL,
			&(struct dc_control){ .word = DC_DISCONNECT, .nonce = dc->nonce });
	dc->phase = DC_UNCONNECTED;
	dc->recalled = false;
}
