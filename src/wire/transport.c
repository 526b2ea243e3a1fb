/* Builds and parses the BTH and the extended transport headers that follow it. */
#include "wire/transport.h"

#include "base/limits.h"
#include "wire/bytes.h"

/* Where the fields lie, in bytes from the start of their header. */
enum {
	BTH_AT_FLAGS = 1,
	BTH_AT_PKEY = 2,
	BTH_AT_CONGESTION = 4,
	BTH_AT_DEST_QP = 5,
	BTH_AT_ACK_REQUEST = 8,
	BTH_AT_PSN = 9,
	DETH_AT_SRC_QP = 5,
	DCETH_AT_SERIAL = 1,
	DCETH_AT_PLACE = 3,
	DCETH_AT_SRC_QP = 4,
	RETH_AT_RKEY = 8, /* also in an AtomicETH */
	RETH_AT_LENGTH = 12,
	ATOMIC_ETH_AT_SWAP_ADD = 12,
	ATOMIC_ETH_AT_COMPARE = 20,
	AETH_AT_MSN = 1,
};

#define BTH_SOLICITED 0x80
#define BTH_MIGRATED 0x40
#define BTH_PAD_SHIFT 4
#define BTH_PAD_MASK 3
#define BTH_VERSION_MASK 0x0f
#define BTH_BECN 0x40

static void build_bth(uint8_t *at, const struct packet *packet)
{
	at[0] = packet->opcode;
	at[BTH_AT_FLAGS] = (packet->solicited ? BTH_SOLICITED : 0) |
			   (packet->migrated ? BTH_MIGRATED : 0) |
			   transport_padding(packet) << BTH_PAD_SHIFT;
	put16(at + BTH_AT_PKEY, packet->pkey);
	at[BTH_AT_CONGESTION] = packet->becn ? BTH_BECN : 0;
	put24(at + BTH_AT_DEST_QP, packet->dest_qp);
	at[BTH_AT_ACK_REQUEST] = (packet->ack_request ? BTH_ACK_REQUEST : 0) |
				 (packet->paired && packet->opcode != OP_ACK ? BTH_LEADS_ACK : 0);
	put24(at + BTH_AT_PSN, packet->psn);
}

/* An XRCETH or a DCETH. Returns its size. */
static size_t build_first_extension(uint8_t *at, const struct packet *packet)
{
	if (packet_traits(packet) & HAS_XRCETH) {
		put32(at, packet->srq);
		return XRCETH_SIZE;
	}
	put32(at, packet_ticket(packet));
	put32(at + DCETH_AT_SRC_QP, packet->src_qp);
	return DCETH_SIZE;
}

void transport_build(uint8_t *bytes, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);
	uint8_t *at = bytes + BTH_SIZE;

	build_bth(bytes, packet);
	if (unlikely(traits & (HAS_XRCETH | HAS_DCETH)))
		at += build_first_extension(at, packet);
	if (traits & HAS_DETH) {
		put32(at, packet->qkey);
		at[DETH_AT_SRC_QP - 1] = 0;
		put24(at + DETH_AT_SRC_QP, packet->src_qp);
		at += DETH_SIZE;
	}
	if (unlikely(traits & IS_FLUSH)) {
		put32(at, packet->feth);
		at += FETH_SIZE;
	}
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		put64(at, packet->va);
		put32(at + RETH_AT_RKEY, packet->rkey);
	}
	if (traits & HAS_RETH) {
		put32(at + RETH_AT_LENGTH, packet->dma_length);
		at += RETH_SIZE;
	}
	if (traits & HAS_ATOMIC_ETH) {
		put64(at + ATOMIC_ETH_AT_SWAP_ADD, packet->swap_add);
		put64(at + ATOMIC_ETH_AT_COMPARE, packet->compare);
		at += ATOMIC_ETH_SIZE;
	}
	if (traits & HAS_AETH) {
		at[0] = packet->syndrome;
		put24(at + AETH_AT_MSN, packet->msn);
		at += AETH_SIZE;
	}
	if (traits & HAS_ATOMIC_ACK_ETH) {
		put64(at, packet->swap_add);
		at += ATOMIC_ACK_ETH_SIZE;
	}
	if (traits & (HAS_IMM | HAS_IETH)) {
		put32(at, packet->imm);
		at += IMM_SIZE;
	}
	for (uint32_t i = 0; i < transport_padding(packet); i++)
		at[packet->length + i] = 0;
}

static size_t parse_first_extension(struct packet *packet, const uint8_t *at)
{
	if (packet_traits(packet) & HAS_XRCETH) {
		packet->srq = get32(at) & QPN_MASK;
		return XRCETH_SIZE;
	}
	packet->path_sum = get16(at + DCETH_AT_SERIAL);
	packet->epoch = at[DCETH_AT_PLACE];
	packet->src_qp = get32(at + DCETH_AT_SRC_QP) & QPN_MASK;
	return DCETH_SIZE;
}

static void parse_extensions(struct packet *packet, const uint8_t *at)
{
	unsigned int traits = packet_traits(packet);

	if (unlikely(traits & (HAS_XRCETH | HAS_DCETH)))
		at += parse_first_extension(packet, at);
	if (traits & HAS_DETH) {
		packet->qkey = get32(at);
		packet->src_qp = get24(at + DETH_AT_SRC_QP);
		at += DETH_SIZE;
	}
	if (unlikely(traits & IS_FLUSH)) {
		packet->feth = get32(at);
		at += FETH_SIZE;
	}
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		packet->va = get64(at);
		packet->rkey = get32(at + RETH_AT_RKEY);
	}
	if (traits & HAS_RETH) {
		packet->dma_length = get32(at + RETH_AT_LENGTH);
		at += RETH_SIZE;
	}
	if (traits & HAS_ATOMIC_ETH) {
		packet->swap_add = get64(at + ATOMIC_ETH_AT_SWAP_ADD);
		packet->compare = get64(at + ATOMIC_ETH_AT_COMPARE);
	}
	if (traits & HAS_AETH) {
		packet->syndrome = at[0];
		packet->msn = get24(at + AETH_AT_MSN);
		at += AETH_SIZE;
	}
	if (traits & HAS_ATOMIC_ACK_ETH)
		packet->swap_add = get64(at);
	if (traits & (HAS_IMM | HAS_IETH))
		packet->imm = get32(at);
}

const char *transport_parse(struct packet *packet, const uint8_t *bytes, size_t size)
{
	if (size < BTH_SIZE + ICRC_SIZE)
		return "it is shorter than a BTH and an ICRC";
	if (size % 4)
		return "its size is no multiple of 4";
	if (bytes[BTH_AT_FLAGS] & BTH_VERSION_MASK)
		return "its transport version is not 0";

	size_t headers = opcodes[bytes[0]].header_size ?: BTH_SIZE;
	size_t overhead =
		headers + (bytes[BTH_AT_FLAGS] >> BTH_PAD_SHIFT & BTH_PAD_MASK) + ICRC_SIZE;

	if (size < overhead)
		return "it is shorter than its opcode's headers";
	if (size - overhead > MAX_MTU)
		return "its payload exceeds 4096 bytes";

	*packet = (struct packet){
		.payload = bytes + headers,
		.length = (uint32_t)(size - overhead),
		.opcode = bytes[0],
		.solicited = bytes[BTH_AT_FLAGS] & BTH_SOLICITED,
		.migrated = bytes[BTH_AT_FLAGS] & BTH_MIGRATED,
		.pkey = get16(bytes + BTH_AT_PKEY),
		.becn = bytes[BTH_AT_CONGESTION] & BTH_BECN,
		.dest_qp = get24(bytes + BTH_AT_DEST_QP),
		.ack_request = bytes[BTH_AT_ACK_REQUEST] & BTH_ACK_REQUEST,
		.psn = get24(bytes + BTH_AT_PSN),
	};
	parse_extensions(packet, bytes + BTH_SIZE);
	return NULL;
}
