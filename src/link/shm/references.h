/*
 * Payloads by reference on the local link. The consumer copies one straight from the producer's
 * memory, and offers the producer half of that work, so that both cores copy and each byte moves
 * once. All of it happens while the consumer handles the packet, under its lane's lock.
 *
 * A producer that is held up in its share is not waited for. The consumer copies the same bytes
 * itself, and takes no more of that peer's packets until the copy is proved to be over. So the
 * message cannot end, and no later one can begin, while a byte of it may still land.
 */
#pragma once

#include "link/shm/local.h"

/* As the operations of struct link_ops. */
bool references_allowed(struct link *link, uint32_t dest_qp);
bool references_fetch(struct link *link, void *to, uint32_t offset, uint32_t length);
struct list *references_await(struct link *link, uint32_t src_qp, uint32_t dest_qp, uint32_t psn,
			      uint32_t count);
bool references_revoke(struct link *link, struct revocation revocation);

/* Whether the peer may still be writing its share, so that its packets must wait. */
static inline bool references_delay(const struct local_link *local, struct peer *peer)
{
	return unlikely(peer->writing.call) && !remote_has_ended(&local->owner, &peer->writing);
}

/* Revokes all that this peer could read. Returns whether it is proved to be in no copy. */
bool references_end(struct local_link *local, struct peer *peer);

/* For each large payload that has come. Tells the peer whether references work, and pay. */
void references_weigh(struct local_link *local, struct peer *peer, uint32_t length,
		      bool by_reference);

/* Copies the share that the peer offers of a payload of ours, if any. Returns its length. */
uint32_t references_help(struct local_link *local, struct peer *peer, enum ring_role role);
