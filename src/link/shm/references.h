/*
 * Payloads by reference on the local link. The consumer copies one straight from the producer's
 * memory, and offers the producer half of that work, so that both cores copy and each byte moves
 * once. All of it happens while the consumer handles the packet, under its lane's lock.
 */
#pragma once

#include "link/shm/local.h"

/* As the operations of struct link_ops. */
bool references_allowed(struct link *link, uint32_t dest_qp);
bool references_fetch(struct link *link, void *to, uint32_t offset, uint32_t length);
void references_revoke(struct link *link, struct revocation revocation);

/* For each large payload that has come. Tells the peer whether references work, and pay. */
void references_weigh(struct local_link *local, struct peer *peer, uint32_t length,
		      bool by_reference);

/* Copies the share that the peer offers of a payload of ours, if any. Returns its length. */
uint32_t references_help(struct peer *peer, enum ring_role role);
