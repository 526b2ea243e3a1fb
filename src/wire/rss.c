/* The Toeplitz hash over a frame's addresses and ports. */
#include "wire/rss.h"

#include "wire/bytes.h"

struct toeplitz {
	const uint8_t *secret; /* from the place of the next byte of input on */
	uint32_t hash;
};

/* Each bit of input that is set adds the 32 bits of the secret that start at its own place. */
static void add(struct toeplitz *state, const void *input, size_t size)
{
	for (const uint8_t *byte = input; size--; byte++, state->secret++) {
		uint64_t window = (uint64_t)get32(state->secret) << 8 | state->secret[4];

		for (int bit = 0; bit < 8; bit++)
			if (*byte & 0x80 >> bit)
				state->hash ^= (uint32_t)(window >> (8 - bit));
	}
}

uint32_t rss_hash(const uint8_t secret[RSS_KEY_SIZE], uint32_t fields, const struct flow_key *frame)
{
	size_t address_size = frame->ip_version == 4 ? IPV4_ADDRESS_SIZE : IPV6_ADDRESS_SIZE;
	uint32_t present = 0;
	struct toeplitz state = { secret };

	if (frame->ip_version)
		present |= frame->ip_version == 4 ? RSS_IPV4 : RSS_IPV6;
	if (frame->has_ports)
		present |= frame->protocol == IPPROTO_TCP ? RSS_TCP : RSS_UDP;
	fields &= present;
	if (fields & (IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_SRC_IPV6))
		add(&state, frame->source, address_size);
	if (fields & (IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_DST_IPV6))
		add(&state, frame->destination, address_size);
	if (fields & (IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_SRC_PORT_UDP))
		add(&state, &frame->source_port, sizeof(frame->source_port));
	if (fields & (IBV_RX_HASH_DST_PORT_TCP | IBV_RX_HASH_DST_PORT_UDP))
		add(&state, &frame->destination_port, sizeof(frame->destination_port));
	return state.hash;
}
