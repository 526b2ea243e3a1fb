#include "wire/transport.h"

#include "base/limits.h"
#include "wire/bytes.h"

#define BTH_SOLICITED 0x80
#define BTH_MIGRATED 0x40
#define BTH_PAD_SHIFT 4
#define BTH_VERSION_MASK 0x0f
#define BTH_BECN 0x40
#define BTH_ACK_REQUEST 0x80

static void build_bth(uint8_t *at, const struct packet *packet)
{
	at[0] = packet->opcode;
	at[1] = (packet->solicited ? BTH_SOLICITED : 0) | (packet->migrated ? BTH_MIGRATED : 0) |
		transport_padding(packet) << BTH_PAD_SHIFT;
	put16(at + 2, packet->pkey);
	at[4] = packet->becn ? BTH_BECN : 0;
	put24(at + 5, packet->dest_qp);
	at[8] = packet->ack_request ? BTH_ACK_REQUEST : 0;
	put24(at + 9, packet->psn);
}

void transport_build(uint8_t *bytes, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);
	uint8_t *at = bytes + BTH_SIZE;

	build_bth(bytes, packet);
	if (traits & HAS_DETH) {
		put32(at, packet->qkey);
		put32(at + 4, packet->src_qp);
		at += 8;
	}
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		put64(at, packet->va);
		put32(at + 8, packet->rkey);
		at += 12;
	}
	if (traits & HAS_RETH) {
		put32(at, packet->dma_length);
		at += 4;
	}
	if (traits & HAS_ATOMIC_ETH) {
		put64(at, packet->swap_add);
		put64(at + 8, packet->compare);
		at += 16;
	}
	if (traits & HAS_AETH) {
		at[0] = packet->syndrome;
		put24(at + 1, packet->msn);
		at += 4;
	}
	if (traits & HAS_ATOMIC_ACK_ETH) {
		put64(at, packet->swap_add);
		at += 8;
	}
	if (traits & (HAS_IMM | HAS_IETH)) {
		put32(at, packet->imm);
		at += 4;
	}
	for (uint32_t i = 0; i < transport_padding(packet); i++)
		at[packet->length + i] = 0;
}

static void parse_extensions(struct packet *packet, const uint8_t *at)
{
	unsigned int traits = packet_traits(packet);

	if (traits & HAS_DETH) {
		packet->qkey = get32(at);
		packet->src_qp = get24(at + 5);
		at += 8;
	}
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		packet->va = get64(at);
		packet->rkey = get32(at + 8);
		at += 12;
	}
	if (traits & HAS_RETH) {
		packet->dma_length = get32(at);
		at += 4;
	}
	if (traits & HAS_ATOMIC_ETH) {
		packet->swap_add = get64(at);
		packet->compare = get64(at + 8);
	}
	if (traits & HAS_AETH) {
		packet->syndrome = at[0];
		packet->msn = get24(at + 1);
		at += 4;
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
	if (bytes[1] & BTH_VERSION_MASK)
		return "its transport version is not 0";

	size_t headers = opcodes[bytes[0]].header_size ?: BTH_SIZE;
	size_t overhead = headers + (bytes[1] >> BTH_PAD_SHIFT & 3) + ICRC_SIZE;

	if (size < overhead)
		return "it is shorter than its opcode's headers";
	if (size - overhead > MAX_MTU)
		return "its payload exceeds 4096 bytes";

	*packet = (struct packet){
		.payload = bytes + headers,
		.length = (uint32_t)(size - overhead),
		.opcode = bytes[0],
		.solicited = bytes[1] & BTH_SOLICITED,
		.migrated = bytes[1] & BTH_MIGRATED,
		.pkey = get16(bytes + 2),
		.becn = bytes[4] & BTH_BECN,
		.dest_qp = get24(bytes + 5),
		.ack_request = bytes[8] & BTH_ACK_REQUEST,
		.psn = get24(bytes + 9),
	};
	parse_extensions(packet, bytes + BTH_SIZE);
	return NULL;
}
