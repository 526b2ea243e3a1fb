/*
 * The contract between the engine and a link. A link has constant operations, and states its
 * capabilities, so the engine never asks which link it is on. The lane's lock covers every call.
 */
#pragma once

#include "base/copy.h"
#include "base/crc.h"
#include "base/list.h"
#include "wire/packet.h"

/* How a requester learns that its packet was executed. engine/reliability.h acts on it. */
enum delivery {
	/* Packets may be lost, so the responder sends ACKs. */
	DELIVERY_BY_ACKS,
	/* None is lost: the link pushes back when it is full, and calls link_sink.delivered(). */
	DELIVERY_BY_INDEX,
};

struct link_caps {
	enum delivery delivery;
	/*
	 * Connected QPs' packets pass through memory, not a wire. They have no route, but carry the
	 * sender's QP number, epoch, path MTU and path_sum.
	 */
	bool in_memory;
	/* Answers come through the lane's sockets, or must be timed as if they did. */
	bool like_network;
	/* Two packets that are `paired` leave in one call, and may well arrive together. */
	bool pairs;
	/* The most payload in one packet, a multiple of every MTU; 0 for the path's MTU. */
	uint32_t segment;
	/* With DELIVERY_BY_ACKS, the most payload bytes worth having in flight. */
	uint32_t window;
	/* From this many bytes on, a message is better sent by reference. 0 for never. */
	uint32_t min_reference;
	/* The most payload that one packet refers to, a multiple of every MTU. */
	uint32_t max_reference;
};

/* Which payloads that went by reference are taken back. */
enum revoked {
	REVOKE_REQUESTS, /* those of a QP's SENDs and WRITEs */
	REVOKE_QP,	 /* those of its READ responses too */
	REVOKE_REGION,	 /* all that lie in a region */
	REVOKE_ALL,
};

struct revocation {
	enum revoked what;
	uint32_t number;  /* the QP's, or the region's key */
	uint32_t dest_qp; /* the QP's peer */
};

/* A link's answer to reserve(). */
struct tx_buffer {
	uint8_t *payload;    /* where to put the payload; NULL if the link is full */
	enum copy_mode mode; /* the best way to put it there */
	/* If not NULL, the sender may extend this as it copies. The link sums what is left. */
	struct running_crc *crc;
	struct list *waiters; /* if the link is full: where to queue until link_sink.resume() */
};

/* What all small packets of one QP have in common: see link/shm/small.h. */
struct packet_template {
	uint64_t header;
	uint32_t psn;
	uint32_t sender;
};

struct ring_consumer;
struct link;

struct link_ops {
	/* Finds a place for the payload. A reservation that is not committed is simply forgotten.
	 */
	void (*reserve)(struct link *link, const struct packet *packet, struct tx_buffer *buffer);
	/* Queues the packet that was reserved last. It leaves when the lane flushes its links. */
	void (*commit)(struct link *link, const struct packet *packet);

	/* The rest may be NULL. */

	/*
	 * Follows the MIDDLE packet that was just committed with up to `most` like it. They have
	 * the next PSNs, ask for no ACK, and take their payloads from `from` on. Returns how many.
	 * That memory may fault, and then none of them counts.
	 */
	uint32_t (*repeat)(struct link *link, const uint8_t *from, uint32_t most);
	/*
	 * Whether a living peer has yet to look at a packet of this QP, or we have yet to look at
	 * its response. Such a peer is slow or stopped, and is waited for.
	 */
	bool (*peer_is_behind)(struct link *link, uint32_t src_qp, uint32_t dest_qp);
	/*
	 * The packet that is being received is about to complete a receive. The program may then
	 * end at once, so the sender must be able to learn of the delivery without us.
	 */
	void (*confirm)(struct link *link);
	/* The bits a second of the slowest link on this packet's way; 0 if that is not known. */
	uint64_t (*rate)(struct link *link, const struct packet *packet);
	/* Gives the packet that was just committed a wrong ICRC. */
	void (*damage)(struct link *link);

	/* Whether a payload for this QP may go by reference now. */
	bool (*takes_reference)(struct link *link, uint32_t dest_qp);
	/*
	 * Copies a part of the payload that the packet being received refers to. Returns false,
	 * perhaps with some bytes copied, if either memory is gone or the host forbids it.
	 */
	bool (*fetch)(struct link *link, void *to, uint32_t offset, uint32_t length);
	/*
	 * NULL once the peer has fetched all of this QP's READ responses, but for the `count` PSNs
	 * from `psn` on. Otherwise where to queue until link_sink.resume().
	 */
	struct list *(*await_fetches)(struct link *link, uint32_t src_qp, uint32_t dest_qp,
				      uint32_t psn, uint32_t count);
	/*
	 * No peer begins to read those payloads from now on. It never waits, and returns whether it
	 * is also proved that none is still copying to or from that memory. If not, ask again.
	 */
	bool (*revoke)(struct link *link, struct revocation revocation);
};

struct link {
	const struct link_ops *ops;
	const struct link_caps *caps;
	bool is_ring; /* nothing lies between it and the rings, so link/shm/small.h may be used */
};

static inline void link_reserve(struct link *link, const struct packet *packet,
				struct tx_buffer *buffer)
{
	link->ops->reserve(link, packet, buffer);
}

static inline void link_commit(struct link *link, const struct packet *packet)
{
	link->ops->commit(link, packet);
}

#define MIN_NETWORK_WINDOW (32 * 1024)
#define MAX_NETWORK_WINDOW (2 * 1024 * 1024)

/* For sockets that hold `capacity` bytes. The kernel charges up to twice a packet's size. */
static inline struct link_caps network_caps(uint32_t capacity)
{
	return (struct link_caps){ DELIVERY_BY_ACKS, .like_network = true,
				   .window = CLAMP(capacity / 2, MIN_NETWORK_WINDOW,
						   MAX_NETWORK_WINDOW) };
}

/* What a link calls. An owner sets only those that its links need, and never changes them. */
struct link_sink {
	/* Returns whether a connected QP expected this request or response, and carried it out. */
	bool (*packet)(struct link_sink *sink, const struct packet *packet);
	/*
	 * Executes up to `count` small packets that lie next in a ring, and moves it past them.
	 * Returns how many. packet() gets the rest.
	 */
	uint32_t (*small)(struct link_sink *sink, struct ring_consumer *ring, uint32_t count,
			  uint32_t peer_lane_id);
	/* The peer executed this QP's requests, up to the packet with `psn` and `length` bytes. */
	void (*delivered)(struct link_sink *sink, uint32_t qpn, uint8_t epoch, uint32_t psn,
			  uint32_t length);
	/* The link can take packets again from the senders on this list. */
	void (*resume)(struct link_sink *sink, struct list *waiters);
	/* Takes any Ethernet frame, for raw packet QPs. */
	void (*frame)(struct link_sink *sink, const struct packet *packet);
	/* A peer has taken this QP's inquiry from a ring, and packet() has returned `owing` there.
	 */
	void (*answered)(struct link_sink *sink, uint32_t qpn, bool owing);
};
