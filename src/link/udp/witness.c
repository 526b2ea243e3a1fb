/* Reads the headers of a lane's IPv4 packets from a packet socket, and matches them to datagrams.
 */
#include "link/udp/witness.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>

#include "abi/lab_state.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/table.h"
#include "link/demux.h"
#include "wire/bytes.h"
#include "wire/ip_ids.h"
#include "wire/transport.h"

/* As much as the UDP socket's, so that the two overflow together. */
#define BUFFER_SIZE (4 << 20)
#define BTH_AT (IPV4_SIZE + UDP_SIZE)
#define SEEN_SIZE (BTH_AT + BTH_SIZE)
/*
 * A physical card cuts urnic's batches up, and each packet would then be read twice. Unlike a
 * card's they have a UDP checksum. After so many of them, the filter leaves those out too.
 */
#define ENOUGH_BATCHED 256
/* Sightings come in the datagrams' order, but another core's may be ahead by so many. */
#define MAX_REORDERING 64
/* A flood must not keep the lane here. */
#define MAX_READS 8192

#define REQUIRE(value) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), REFUSE
#define REFUSE_IF(value) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), REFUSE

static bool leaves_batches_out(const struct witness *witness)
{
	return witness->batched >= ENOUGH_BATCHED;
}

static int set_filter(const struct witness *witness)
{
	uint32_t kept_bits = leaves_batches_out(witness) ? ~((BATCH_IDS - 1U) << 16) : UINT32_MAX;
	/* clang-format off */
	struct sock_filter code[] = {
		LOAD_FACT(PROTOCOL), REQUIRE(ETH_P_IP),
		LOAD(W, IPV4_AT_ID), REFUSE_IF(IPV4_DONT_FRAGMENT),
		LOAD(B, IPV4_AT_PROTOCOL), REQUIRE(IPPROTO_UDP),
		LOAD(H, IPV4_SIZE + UDP_AT_DESTINATION), REQUIRE(ROCE_UDP_PORT),
		LOAD_FACT(PKTTYPE), REQUIRE(PACKET_HOST),
		LOAD(H, IPV4_SIZE + UDP_AT_CHECKSUM),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 4, 0),
		LOAD(W, IPV4_AT_ID),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, kept_bits),
		REFUSE_IF(IPV4_DONT_FRAGMENT),
		BPF_STMT(BPF_LDX | BPF_IMM, BTH_AT),
		LOAD(W, BTH_AT + BTH_DEST_QP_WORD),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QP_INDEX_BITS),
		XRC_DEMUX(BPF_IND),
		REQUIRE(witness->lane_id),
		BPF_STMT(BPF_RET | BPF_K, SEEN_SIZE),
	};
	/* clang-format on */
	struct sock_fprog filter = { .len = ARRAY_SIZE(code), .filter = code };

	return setsockopt(witness->fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

void witness_open(struct witness *witness, uint32_t lane_id)
{
	/*
	 * Only a socket for every protocol is sure to be served before IP. It is on every
	 * interface, since packets for the host's own address come by loopback.
	 */
	struct sockaddr_ll all = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };

	/* Every peer in a lab is urnic. */
	if (witness->fd >= 0 || lab || !process_has_capability(CAP_NET_RAW) ||
	    !fd_keep(&witness->fd, socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)))
		return;
	witness->lane_id = lane_id;
	sys_set_option(witness->fd, SOL_SOCKET, SO_RCVBUF, BUFFER_SIZE);
	if (sys_set_option(witness->fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1) ||
	    set_filter(witness) || bind(witness->fd, (const void *)&all, sizeof(all)))
		fd_drop(&witness->fd);
}

static uint32_t key_of(const uint8_t *source, uint16_t port, const uint8_t *bth)
{
	uint64_t key = ((uint64_t)get32(source) << 16 | port) * GOLDEN_RATIO;

	for (size_t at = 0; at < BTH_SIZE; at += sizeof(uint32_t))
		key = (key ^ key >> 32 ^ get32(bth + at)) * GOLDEN_RATIO;
	return (uint32_t)(key >> 32) ?: 1;
}

static struct ip_sighting *sighting_at(struct witness *witness, uint32_t position)
{
	return &witness->sightings[position % ARRAY_SIZE(witness->sightings)];
}

/* Returns false if the socket is empty. */
static bool read_ahead(struct witness *witness)
{
	uint8_t bytes[SEEN_SIZE] = { 0 };

	if (sys_read(witness->fd, bytes, sizeof(bytes)) < 0)
		return false;
	if (witness->next - witness->oldest == ARRAY_SIZE(witness->sightings)) {
		witness->oldest++;
		witness->unreliable = ARRAY_SIZE(witness->sightings);
	}

	struct ip_sighting *seen = sighting_at(witness, witness->next++);

	*seen = (struct ip_sighting){
		.key = key_of(bytes + IPV4_AT_SOURCE, get16(bytes + IPV4_SIZE), bytes + BTH_AT),
		.ip_id = get16(bytes + IPV4_AT_ID),
		.ip_flags = get16(bytes + IPV4_AT_FLAGS) & IPV4_DONT_FRAGMENT,
	};
	if (seen->ip_id < BATCH_IDS && get16(bytes + IPV4_SIZE + UDP_AT_CHECKSUM) &&
	    !leaves_batches_out(witness) && ++witness->batched == ENOUGH_BATCHED)
		set_filter(witness);
	return true;
}

static bool has_overflowed(const struct witness *witness)
{
	struct tpacket_stats stats;

	return getsockopt(witness->fd, SOL_PACKET, PACKET_STATISTICS, &stats,
			  &(socklen_t){ sizeof(stats) }) ||
	       stats.tp_drops;
}

/* Those that lie far before it are of datagrams that were lost. */
static void use_up(struct witness *witness, uint32_t position)
{
	sighting_at(witness, position)->key = 0;
	while (witness->oldest != witness->next &&
	       (!sighting_at(witness, witness->oldest)->key ||
		(int32_t)(position - witness->oldest) > MAX_REORDERING))
		witness->oldest++;
}

/* Uses up the sighting that is wanted, or else the oldest of that packet with another id. */
static enum testimony search(struct witness *witness, const struct ip_sighting *wanted)
{
	uint32_t other = 0, end = witness->next + MAX_READS;
	bool has_other = false;

	for (uint32_t at = witness->oldest;
	     at != witness->next || (at != end && read_ahead(witness)); at++) {
		const struct ip_sighting *seen = sighting_at(witness, at);

		if (!memcmp(seen, wanted, sizeof(*seen))) {
			use_up(witness, at);
			return TESTIMONY_TRUE;
		}
		if (seen->key == wanted->key && !has_other) {
			other = at;
			has_other = true;
		}
	}
	if (!has_other || (int32_t)(other - witness->oldest) < 0)
		return TESTIMONY_NONE;
	use_up(witness, other);
	return TESTIMONY_FALSE;
}

/* What it means that there is no sighting of a packet. */
static enum testimony judge_unseen(struct witness *witness, const struct envelope *envelope)
{
	if (envelope_is_of_batch(envelope) && leaves_batches_out(witness))
		return TESTIMONY_NONE;
	if (has_overflowed(witness))
		witness->unreliable = ARRAY_SIZE(witness->sightings);
	if (!witness->unreliable)
		return TESTIMONY_FALSE;
	witness->unreliable--;
	return TESTIMONY_NONE;
}

enum testimony witness_ask(struct witness *witness, const struct route *route,
			   const struct envelope *envelope, const uint8_t *bth)
{
	if (witness->fd < 0 || gid_is_multicast(&route->dgid) ||
	    qpn_lane_id(transport_destination(bth)) != witness->lane_id)
		return TESTIMONY_NONE;

	struct ip_sighting wanted = {
		.key = key_of(route->sgid.s6_addr + IPV6_ADDRESS_SIZE - IPV4_ADDRESS_SIZE,
			      envelope->source_port, bth),
		.ip_id = envelope->ip_id,
		.ip_flags = envelope->ip_flags,
	};
	int saved_errno = errno;
	enum testimony testimony = search(witness, &wanted);

	if (testimony == TESTIMONY_NONE)
		testimony = judge_unseen(witness, envelope);
	else if (testimony == TESTIMONY_TRUE)
		witness->unreliable -= !!witness->unreliable;
	errno = saved_errno;
	return testimony;
}

void witness_forget(struct witness *witness, const struct route *route, uint16_t source_port,
		    const uint8_t *bth)
{
	/* No sighting has these flags. */
	witness_ask(witness, route,
		    &(struct envelope){ .source_port = source_port, .ip_flags = UINT16_MAX }, bth);
}
