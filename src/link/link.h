/* The contract between the engine and a link. The lane's lock covers every call. */
#pragma once

#include "base/copy.h"
#include "base/list.h"
#include "wire/packet.h"

#define SMALL_PAYLOAD 32

/* A link's answer to reserve(). */
struct tx_buffer {
	uint8_t *payload; /* where to put the payload; NULL if the link is full */
	enum copy_mode mode;
	struct list *waiters; /* if full: where to queue until link_sink.resume() */
};

struct link {
	/* A reservation that is not committed is simply forgotten. */
	void (*reserve)(struct link *link, const struct packet *packet, struct tx_buffer *buffer);
	void (*commit)(struct link *link, const struct packet *packet);
	/* Whether a living peer has yet to look at a request of this QP, or may be in the midst of
	 * answering. May be NULL. */
	bool (*holding)(struct link *link, uint32_t src_qp, uint32_t dest_qp, bool awaits_response);

	/*
	 * Reserves, commits and flushes a whole SEND or WRITE, whose payload lies in a buffer of
	 * SMALL_PAYLOAD bytes. May decline, and may be NULL.
	 */
	bool (*send_small)(struct link *link, const struct packet *packet);
	/* The most payload in one packet, a multiple of every MTU; 0 for the path's MTU. */
	uint32_t segment;
	/*
	 * For a link that can lose packets, the most payload bytes worth having in flight. 0 for a
	 * link that cannot: it pushes back when full, and reports delivery in place of ACKs.
	 */
	uint32_t window;
	/* Gives the packet that was just committed a wrong ICRC. NULL if the link has none. */
	void (*damage)(struct link *link);
	struct blackhole *blackhole; /* while the link is cut */
};

/* For sockets of this capacity. The kernel charges a socket up to twice a packet's size. */
static inline uint32_t network_window(uint32_t capacity)
{
	return CLAMP(capacity / 2, 32 * 1024, 2 * 1024 * 1024);
}

/* What a link calls. */
struct link_sink {
	/* Returns whether the packet was a request that the responder executed. */
	bool (*packet)(struct link_sink *sink, const struct packet *packet);
	/* The peer executed this QP's requests, up to the packet with `psn` and `length` bytes. */
	void (*delivered)(struct link_sink *sink, uint32_t qpn, uint8_t epoch, uint32_t psn,
			  uint32_t length);
	void (*resume)(struct link_sink *sink, struct list *waiters);
	/* Takes any Ethernet frame, for raw packet QPs. */
	void (*frame)(struct link_sink *sink, const struct packet *packet);
	/* Set by a link, for one packet: before it completes a receive, the sink stores `proof`
	 * there. */
	uint32_t *proof_place;
	uint32_t proof;
};
