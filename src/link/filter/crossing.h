/* Takes a packet for another host across a lab's fabric: see fabric/shaper.h. */
#pragma once
#include "abi/lab_paths.h"
#include "wire/packet.h"

/* Whether the fabric does more than the kernel's bridges, or on InfiniBand the subnet link. */
static inline bool crossing_in_force(void)
{
	return lab && load_acquire(&lab->shaped);
}

/* Whether a sender has room exactly when crossing_pushback() says, whatever its destination. */
static inline bool crossing_is_punctual(void)
{
	return lab && !lab_fabrics->flat;
}

/* The rest are for while the crossing is in force. */

/* How long the sender should wait, because it has enough in line; or 0. */
nanos crossing_pushback(const struct packet *packet, nanos now);

/* That of the slowest link on its way in bits a second, or 0 if none has one. */
uint64_t crossing_rate(const struct packet *packet);

struct crossing {
	nanos arrival;	/* 0 if nothing holds it up */
	bool marked;	/* as congested */
	bool needs_ack; /* on a slow link, its QP would ask for one only after its timeout */
	enum path_end end;
	const struct fabric *fabric; /* with `port`, where it is lost if it does not arrive */
	uint16_t port;
};

/* `random` is the state of the caller's generator. */
struct crossing crossing_make(const struct packet *packet, nanos now, uint64_t *random);
