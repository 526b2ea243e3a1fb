/*
 * An inquiry: urnic's own packet, by which a requester that has had no answer learns whether its
 * peer is only slow. It travels through rings and between a lab's hosts, and never to a real card.
 * engine/inquiry.h says how it is used.
 */
#pragma once

#include "wire/packet.h"

enum inquiry_word {
	INQUIRY_NO_WORD,
	/* The questions. */
	INQUIRY_ASK_LANE, /* does the responder owe the requester anything? */
	INQUIRY_ASK_HOST, /* to the agent of a lab's host: does that lane live? */
	/* The answers. */
	INQUIRY_OWING, /* an ACK or a response waits for its turn */
	INQUIRY_IDLE,  /* the lane has read all that came before, and owes nothing */
	INQUIRY_ALIVE,
	INQUIRY_GONE,
};

/* The payload. Both ends are on one machine, so it has that machine's byte order. */
struct inquiry {
	uint32_t requester, responder; /* their QP numbers */
	uint32_t overflows; /* in a lane's answer: how many packets its sockets had no room for */
	uint16_t lane_id;   /* the responder's, which on XRC is that of the SRQ */
	uint8_t word;	    /* enum inquiry_word */
	uint8_t round;	    /* tells an answer from that to an earlier question */
};

/* The packet points to `inquiry` and to `route`. */
static inline struct packet inquiry_packet(const struct inquiry *inquiry, const struct route *route,
					   uint32_t dest_qp)
{
	return (struct packet){ .route = route,
				.opcode = OPCODE_INQUIRY,
				.pkey = DEFAULT_PKEY,
				.dest_qp = dest_qp,
				.src_qp = inquiry->requester,
				.payload = (const uint8_t *)inquiry,
				.length = sizeof(*inquiry) };
}

/* It has INQUIRY_NO_WORD if the packet makes no sense. */
static inline struct inquiry inquiry_of(const struct packet *packet)
{
	struct inquiry inquiry = { 0 };

	if (packet->length == sizeof(inquiry))
		memcpy(&inquiry, packet->payload, sizeof(inquiry));
	return inquiry;
}

/* On Ethernet it is plain RoCE v2, whatever its QP speaks, so that every lane can take it. */
static inline struct route inquiry_route(struct route route)
{
	if (link_is_local(route.link) || route.link == LINK_SUBNET)
		return route;
	return (struct route){
		.sgid = route.sgid, .dgid = route.dgid, .ifindex = route.ifindex, .link = LINK_UDP
	};
}
