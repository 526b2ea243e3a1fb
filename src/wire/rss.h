/* Receive side scaling: the hash that spreads frames over queues. */
#pragma once

#include <infiniband/verbs.h>

#include "wire/flow.h"

#define RSS_KEY_SIZE 40

#define RSS_IPV4 (IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4)
#define RSS_IPV6 (IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6)
#define RSS_TCP (IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP)
#define RSS_UDP (IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP)
#define RSS_FIELDS (RSS_IPV4 | RSS_IPV6 | RSS_TCP | RSS_UDP)

/* The Toeplitz hash of those IBV_RX_HASH_ fields that the frame has. It is 0 if there is none. */
uint32_t rss_hash(const uint8_t secret[RSS_KEY_SIZE], uint32_t fields,
		  const struct flow_key *frame);
