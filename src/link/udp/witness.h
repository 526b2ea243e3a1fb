/*
 * A packet socket that sees the IPv4 ids which a lane's UDP sockets hide, so that all 32 bits of
 * the ICRC can be checked. Its filter leaves out the id 0 with DF set, which nearly all of urnic's
 * own datagrams have. It gets each other packet just before the UDP socket does.
 */
#pragma once

#include "wire/network.h"

/* A packet that it has seen, and that nobody has asked about yet. */
struct ip_sighting {
	uint32_t key; /* a hash of its source and its BTH; 0 for none */
	uint16_t ip_id, ip_flags;
};

/* Under its lane's lock. */
struct witness {
	int fd; /* -1 without CAP_NET_RAW */
	uint32_t lane_id;
	uint32_t batched; /* how many later packets of urnic's batches it has seen */
	uint32_t
		unreliable; /* its socket has overflowed, so its silence means nothing this often */
	/* A ring of those that were read in the search for another. */
	uint32_t oldest, next;
	struct ip_sighting sightings[4096];
};

enum testimony {
	TESTIMONY_NONE, /* it cannot tell */
	TESTIMONY_TRUE,
	TESTIMONY_FALSE,
};

/* Leaves `fd` at -1 if this process may not. The caller holds a lock, as for fd_keep(). */
void witness_open(struct witness *witness, uint32_t lane_id);

/* Whether the datagram that begins with this BTH came in such an envelope, whose id is not 0. */
enum testimony witness_ask(struct witness *witness, const struct route *route,
			   const struct envelope *envelope, const uint8_t *bth);

/* That datagram is dropped without a question, and must not be taken for a later copy. */
void witness_forget(struct witness *witness, const struct route *route, uint16_t source_port,
		    const uint8_t *bth);
