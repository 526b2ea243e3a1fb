/* Sending DC's control packets. */
#pragma once

#include "engine/dc_state.h"
#include "wire/dc.h"

/* To the peer of an initiator or a responder. Returns false as sender_reserve() does. */
bool dc_send(struct qp *qp, struct sender *sender, const struct dc_control *control);

/* The rest send nothing if the link is full. The other end asks again. */

void dc_answer(struct engine *engine, const struct packet *asked, enum dc_word word);
void dc_recall(struct qp *responder);
/* Ends an initiator's connection, if it has one. */
void dc_disconnect(struct qp *initiator);

/* The way back to the sender of a control packet. */
struct route dc_route_back(const struct packet *packet);

/* The lane at the other end changes, so DC always has ACKs, as XRC does. */
static inline uint8_t dc_link(const struct route *route)
{
	return route->link == LINK_LOCAL ? LINK_EXACT : route->link;
}
