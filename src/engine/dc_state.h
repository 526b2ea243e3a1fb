/*
 * DC, the dynamically connected transport. An initiator is an RC requester that finishes its
 * requests, and then turns to the target that the next one names. A target lends each initiator one
 * of a fixed number of RC responders, which share its SRQ and its CQ.
 *
 * - The initiator connects with the access key, and gets a ticket that its requests must carry. So
 *   no late copy of a packet can run once its connection is over. It disconnects when it turns
 * away.
 * - A target with no responder to spare says that it is busy, which uses up no retries. It also
 *   recalls one, in rotation, and gives that to the asker once its holder has finished.
 * - A holder that answers no recall for DC_ABANDONED loses its responder. One that was only stopped
 *   is safe if it was idle, since it does not rely on a connection after DC_LEASE without use.
 */
#pragma once

#include "engine/gate/state.h"

#define DC_RESPONDERS 128
#define DC_READ_DEPTH MIN_RESOURCES
#define DC_STREAMS 64
#define DC_LEASE SECOND
#define DC_ABANDONED (2 * DC_LEASE)

enum dc_phase {
	DC_UNCONNECTED,
	DC_CONNECTING,
	DC_CONNECTED,
};

/* Its QP has the route, the link, the peer's number and the ticket, as if it were connected. */
struct dc_initiator {
	struct dc_peer peer; /* as the request had it */
	nanos used_at;	     /* when the last request began */
	uint32_t nonce;
	uint8_t phase; /* enum dc_phase */
	bool recalled;

	/*
	 * With streams, an error flushes only the requests of its own stream, until `most_failed`
	 * have had one. Streams take turns like targets do. The owner sets the first two.
	 */
	uint32_t streams; /* a power of two up to DC_STREAMS, or 0 */
	uint32_t most_failed;
	uint64_t failed; /* a bit for each */
};

/* Numbers past the last stream go round. */
static inline uint64_t dc_stream_bit(const struct dc_initiator *dc, uint16_t stream)
{
	return dc->streams ? 1ULL << stream % dc->streams : 0;
}

/* An initiator's wish to connect, as a target sees it. */
struct dc_caller {
	struct route route; /* back to it */
	uint32_t qpn, nonce, psn;
};

/* It is free while its QP is in RESET. */
struct dc_responder {
	struct qp qp;
	struct qp *target;
	uint32_t nonce;
	bool accept_due;
	uint32_t recalls;      /* since its initiator was last heard */
	nanos recalled_at;     /* when the first of those left */
	struct dc_caller heir; /* who gets it next, unless `qpn` is 0 */
	struct gate gate;
	struct resource resources[DC_READ_DEPTH];
	uint64_t receive[(sizeof(struct recv_wqe) + MAX_SGE * sizeof(struct ibv_sge)) /
			 sizeof(uint64_t)];
};

/* The owner sets the first two. Only the pages that are reached cost memory. */
struct dc_target {
	uint64_t key;
	uint32_t capacity;	/* from 1 to DC_RESPONDERS */
	uint32_t used;		/* no responder past this was ever set up */
	uint32_t next_recalled; /* the place that is next in the rotation */
	uint32_t wrong_keys;	/* counts the initiators' tries with another key; atomic */
	struct dc_responder responders[DC_RESPONDERS];
};

#define dc_responder_of(its_qp) container_of(its_qp, struct dc_responder, qp)

static inline struct qp *dc_target_of(const struct qp *responder)
{
	return dc_responder_of(responder)->target;
}

/* The first of a QP's responders from `place` on that is in use. NULL unless it is a target. */
static inline struct qp *dc_next_responder(const struct qp *qp, uint32_t place)
{
	for (; qp->kind == QP_DC_TARGET && place < qp->target->used; place++)
		if (qp->target->responders[place].qp.state != IBV_QPS_RESET)
			return &qp->target->responders[place].qp;
	return NULL;
}

static inline uint8_t dc_place(const struct qp *responder)
{
	return (uint8_t)(dc_responder_of(responder) - dc_target_of(responder)->target->responders);
}

#define for_each_dc_responder(name, of)                        \
	for (struct qp *name = dc_next_responder(of, 0); name; \
	     (name) = dc_next_responder(of, dc_place(name) + 1U))

/* The responder in use that has a request's ticket, or NULL. */
static inline struct qp *dc_responder_for(const struct qp *target, const struct packet *request)
{
	struct qp *qp = dc_next_responder(target, request->epoch);

	return qp && dc_ticket(qp->path_sum, dc_place(qp)) == packet_ticket(request) ? qp : NULL;
}
