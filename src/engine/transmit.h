/* What the requester and the responder share for sending: a packet's start, and the link's calls.
 */
#pragma once

#include "engine/state.h"

/* How many packets a sender may send before others get a turn. */
#define PACKETS_PER_TURN 256

/* The fields that all of a connected QP's packets share. */
static inline struct packet qp_packet(const struct qp *qp, uint8_t operation, uint32_t psn)
{
	return (struct packet){
		.route = &qp->route,
		.opcode = qp_service(qp) | operation,
		.migrated = qp->migration == IBV_MIG_MIGRATED,
		.pkey = qp_pkey(qp),
		.dest_qp = qp->dest_qp,
		.src_qp = qp_number(qp),
		.psn = psn & PSN_MASK,
		.mtu_shift = qp->mtu_shift,
		.path_sum = qp->path_sum,
		.epoch = qp->epoch,
	};
}

/* The most payload that one of this QP's packets carries on `link`. */
static inline uint32_t qp_segment(const struct qp *qp, const struct link *link)
{
	return link->caps->segment ?: qp_mtu(qp);
}

/* Returns false if the link is full; then `sender` runs again when the link has space. */
static inline bool sender_reserve(struct sender *sender, struct link *link,
				  const struct packet *packet, struct tx_buffer *buffer)
{
	link_reserve(link, packet, buffer);
	if (likely(buffer->payload))
		return true;
	list_move(buffer->waiters, &sender->node);
	return false;
}

static inline void engine_count_sent(struct engine *engine, const struct packet *packet)
{
	count(engine->counters, COUNT_XMIT_PACKETS);
	count_by(engine->counters, COUNT_XMIT_BYTES,
		 opcodes[packet->opcode].header_size + packet->length);
}

static inline void engine_commit(struct engine *engine, struct link *link,
				 const struct packet *packet)
{
	engine_count_sent(engine, packet);
	link_commit(link, packet);
}
