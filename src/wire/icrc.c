/* Computes and checks the ICRC, also where a UDP socket hides some of the bytes that it covers. */
#include "wire/icrc.h"

#include "base/crc.h"
#include "wire/bytes.h"

/* RoCE puts eight bytes of ones where InfiniBand has its local route header. */
#define LRH_SIZE 8

#define FLUSH_SIZE (BTH_SIZE + FETH_SIZE + RETH_SIZE + ICRC_SIZE)

/* x to the power of -1, modulo the CRC's polynomial. */
#define X_INVERSE (CRC_POLYNOMIAL << 1 | 1)

/* Fields that a router may change count as ones. */
static void mask_variant_fields(uint8_t *at, size_t size, bool roce_v1)
{
	if (ip_version_of(at) == 4) {
		at[IPV4_AT_CLASS] = 0xff;
		at[IPV4_AT_TTL] = 0xff;
		put16(at + IPV4_AT_CHECKSUM, 0xffff);
	} else {
		put32(at, 0x6fffffff); /* all but the version: the class and the flow label */
		at[IPV6_AT_HOP_LIMIT] = 0xff;
	}
	if (!roce_v1)
		put16(at + size - UDP_SIZE + UDP_AT_CHECKSUM, 0xffff);
}

static void learn_flow(struct icrc_flow *flow, size_t size, const struct route *route,
		       const struct envelope *envelope)
{
	uint8_t head[LRH_SIZE + MAX_NETWORK_SIZE];
	uint8_t *network = head + LRH_SIZE;
	size_t headers = network_build(network, route, envelope, size);

	memset(head, 0xff, LRH_SIZE);
	mask_variant_fields(network, headers, envelope->roce_v1);
	*flow = (struct icrc_flow){ (uint32_t)size, envelope->ip_id, envelope->ip_flags,
				    crc_extend(0, head, LRH_SIZE + headers, NULL) };
}

/*
 * A CRC is linear, so a change of IPv4's id changes it by an amount that depends on nothing else.
 */
static uint32_t id_effect(uint8_t change)
{
	static uint32_t effects[256];
	uint32_t effect = load_relaxed(&effects[change]);

	if (unlikely(!effect) && change) {
		effect = crc_multiply(
			(uint32_t)change << 8,
			crc_power(CRC_ONE >> 1, 8 * (size_t)(IPV4_SIZE - IPV4_AT_ID + UDP_SIZE)));
		store_relaxed(&effects[change], effect);
	}
	return effect;
}

uint32_t icrc_begin(struct icrc_flow *flow, const uint8_t *bytes, size_t size, size_t begun,
		    const struct route *route, const struct envelope *envelope)
{
	uint32_t start[2];

	if (flow->size != size || flow->ip_flags != envelope->ip_flags ||
	    (flow->ip_id ^ envelope->ip_id) > UINT8_MAX)
		learn_flow(flow, size, route, envelope);

	uint32_t crc = flow->crc ^ (gid_is_ipv4(&route->dgid)
					    ? id_effect((uint8_t)(flow->ip_id ^ envelope->ip_id))
					    : 0);

	/* The BTH's fifth byte holds the congestion bits. */
	memcpy(start, bytes, sizeof(start));
	start[1] |= htole32(0xff);
	crc = crc_extend(crc, (const uint8_t *)start, sizeof(start), NULL);
	return crc_extend(crc, bytes + sizeof(start), begun - sizeof(start), NULL);
}

static uint32_t extend(uint32_t crc, const uint8_t *bytes, size_t size, size_t begun)
{
	return begun + ICRC_SIZE < size
		       ? crc_extend(crc, bytes + begun, size - begun - ICRC_SIZE, NULL)
		       : crc;
}

void icrc_finish(uint8_t *bytes, size_t size, size_t begun, uint32_t crc)
{
	uint32_t icrc = htole32(extend(crc, bytes, size, begun));

	memcpy(bytes + size - ICRC_SIZE, &icrc, ICRC_SIZE);
}

void icrc_seal(uint8_t *bytes, size_t size, const struct route *route,
	       const struct envelope *envelope)
{
	icrc_finish(bytes, size, BTH_SIZE,
		    icrc_begin(&(struct icrc_flow){ 0 }, bytes, size, BTH_SIZE, route, envelope));
}

uint32_t icrc_of(const uint8_t *bytes, size_t size)
{
	uint32_t icrc;

	memcpy(&icrc, bytes + size - ICRC_SIZE, ICRC_SIZE);
	return le32toh(icrc);
}

static uint32_t mismatch(struct icrc_flow *flow, const uint8_t *bytes, size_t size,
			 const struct route *route, const struct envelope *envelope)
{
	return icrc_of(bytes, size) ^
	       extend(icrc_begin(flow, bytes, size, BTH_SIZE, route, envelope), bytes, size,
		      BTH_SIZE);
}

/* x to the power of -8 * bytes: multiplying by it runs the CRC backwards over that many zeros. */
static uint32_t rewind_factor(size_t bytes)
{
	/* A stream's packets are mostly of one size. */
	static THREAD_LOCAL size_t cached_bytes;
	static THREAD_LOCAL uint32_t cached_factor;

	if (bytes != cached_bytes) {
		cached_bytes = bytes;
		cached_factor = crc_power(X_INVERSE, 8 * bytes);
	}
	return cached_factor;
}

/*
 * Soft-RoCE takes a FLUSH's headers for its payload too, so its ICRC covers them twice. If the
 * packet is a FLUSH, this copies it with that undone.
 */
static COLD bool copy_as_standard(uint8_t copy[FLUSH_SIZE], const uint8_t *bytes, size_t size)
{
	if (size != FLUSH_SIZE || bytes[0] != OP_FLUSH)
		return false;

	uint32_t rest = icrc_of(bytes, size) ^ extend(0, bytes, size, 0);

	memcpy(copy, bytes, size);
	icrc_finish(copy, size, size, crc_multiply(rest, rewind_factor(size - ICRC_SIZE)));
	return true;
}

bool icrc_check(const uint8_t *bytes, size_t size, const struct route *route,
		const struct envelope *envelope)
{
	struct icrc_flow flow = { 0 };
	uint8_t copy[FLUSH_SIZE];

	return !mismatch(&flow, bytes, size, route, envelope) ||
	       (copy_as_standard(copy, bytes, size) &&
		!mismatch(&flow, copy, size, route, envelope));
}

/* Corrects the envelope, if another id or DF flag explains the ICRC's difference. */
static bool correct_guess(uint32_t difference, size_t size, const struct route *route,
			  struct envelope *envelope)
{
	if (likely(!difference))
		return true;
	if (!gid_is_ipv4(&route->dgid))
		return false;

	/*
	 * A CRC is linear, so this yields the error in the guessed word, if no other byte differs.
	 */
	size_t distance = IPV4_SIZE - IPV4_AT_ID + UDP_SIZE + size - ICRC_SIZE;
	uint32_t error = __builtin_bswap32(crc_multiply(difference, rewind_factor(distance)));

	if (error & 0xffff & ~IPV4_DONT_FRAGMENT)
		return false;
	envelope->ip_id ^= error >> 16;
	envelope->ip_flags ^= error & IPV4_DONT_FRAGMENT;
	return true;
}

bool icrc_check_blind(struct icrc_flow *flow, const uint8_t *bytes, size_t size,
		      const struct route *route, struct envelope *envelope)
{
	uint8_t copy[FLUSH_SIZE];

	return likely(correct_guess(mismatch(flow, bytes, size, route, envelope), size, route,
				    envelope)) ||
	       (copy_as_standard(copy, bytes, size) &&
		correct_guess(mismatch(flow, copy, size, route, envelope), size, route, envelope));
}
