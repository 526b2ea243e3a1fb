/* From a packet's route to its path through a lab's fabric. */
#pragma once

#include "abi/lab_state.h"
#include "fabric/path.h"
#include "wire/packet.h"

/*
 * What Ethernet's switches hash. As on a card, whose UDP source port carries it, that is the flow
 * label, or without one the numbers of the two QPs.
 */
uint64_t lab_flow(const struct route *route, uint32_t src_qp, uint32_t dest_qp);

/*
 * Finds the path of a packet with this much payload, and returns the fabric of its rail; or NULL if
 * it crosses none. That of a multicast packet ends after the sender's own link.
 */
struct fabric *lab_walk(const struct route *route, uint64_t flow, uint32_t payload,
			struct fabric_path *path);

/*
 * On Ethernet the kernel's bridge gives a multicast packet to every host. So each receiver plays
 * the rest of the way from the sender's own link, and finds whether its copy has come through.
 */
bool lab_delivers_multicast(const struct packet *packet);
