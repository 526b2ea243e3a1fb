/* Converts the connection manager's messages to and from datagrams, by one table of layouts. */
#include "wire/mad.h"

#include "wire/bytes.h"
#include "wire/network.h"

#define MAD_BASE_VERSION 1
#define CLASS_CM_VERSION 2
#define METHOD_SEND 3
/* In bytes from the end of the MAD header. */
#define REQ_LOCAL_GID 56
#define REQ_REMOTE_GID 72
/* A REP has its ECE vendor in three spare bytes, the highest first. */
#define REP_VENDOR 15
#define REP_VENDOR_STRIDE 4
#define VENDOR_SIZE 3
/* It has an XRC receive QP's number in the place of an end-to-end context. */
#define REP_QPN 12
#define REP_XRC_QPN 16

/*
 * The header in a request's private data, in bytes. An IPv4 address ends where an IPv6 one would.
 */
enum {
	IP_HEADER_AT_VERSION = 1,
	IP_HEADER_AT_PORT = 2,
	IP_HEADER_AT_SOURCE = 4,
	IP_HEADER_AT_DESTINATION = 20,
};
/* With IP addressing, a service id is a port space and then a port. */
#define SERVICE_PORT_BITS 16

/* Where a member of struct cm_message lies in a message, in bits from the end of the MAD header. */
struct field {
	uint16_t bit;
	uint8_t width;
	uint8_t member_size;
	uint16_t member;
};

#define AT(byte, bit, width, name)                                                    \
	{                                                                             \
		(byte) * 8 + (bit), width, sizeof(((struct cm_message *)NULL)->name), \
			offsetof(struct cm_message, name)                             \
	}
#define BOTH_IDS AT(0, 0, 32, local_id), AT(4, 0, 32, remote_id)
#define FIELDS(...)            \
	(const struct field[]) \
	{                      \
		__VA_ARGS__,   \
		{              \
			0      \
		}              \
	}

/* Private data runs to the end of the datagram. */
static const struct layout {
	uint8_t private_size;
	const struct field *fields;
} layouts[] = {
	/* clang-format off */
	[CM_REQ] = { 92, FIELDS(
		AT(0, 0, 32, local_id), AT(5, 0, 24, ece_vendor), AT(8, 0, 64, service_id),
		AT(16, 0, 64, guid),
		AT(28, 0, 32, qkey), AT(32, 0, 24, qpn), AT(35, 0, 8, responder_resources),
		AT(39, 0, 8, initiator_depth), AT(43, 0, 5, remote_timeout),
		AT(43, 5, 2, transport), AT(43, 7, 1, flow_control), AT(44, 0, 24, psn),
		AT(47, 0, 5, local_timeout), AT(47, 5, 3, retry_count), AT(48, 0, 16, pkey),
		AT(50, 0, 4, mtu), AT(50, 5, 3, rnr_retry_count), AT(51, 0, 4, max_retries),
		AT(51, 4, 1, srq), AT(51, 5, 3, extended_transport),
		AT(52, 0, 16, local_lid), AT(54, 0, 16, remote_lid),
		AT(88, 0, 20, path.flow_label), AT(91, 2, 6, rate),
		AT(92, 0, 8, path.traffic_class), AT(93, 0, 8, path.hop_limit),
		AT(94, 0, 4, path.sl), AT(95, 0, 5, ack_timeout)) },
	[CM_MRA] = { 222, FIELDS(BOTH_IDS, AT(8, 0, 2, about), AT(9, 0, 5, service_timeout)) },
	[CM_REJ] = { 148, FIELDS(
		BOTH_IDS, AT(8, 0, 2, about), AT(9, 0, 7, reason_size), AT(10, 0, 16, reason),
		AT(12, 0, 64, guid)) },
	[CM_REP] = { 196, FIELDS(
		BOTH_IDS, AT(8, 0, 32, qkey), AT(12, 0, 24, qpn), AT(20, 0, 24, psn),
		AT(24, 0, 8, responder_resources), AT(25, 0, 8, initiator_depth),
		AT(26, 0, 5, ack_delay), AT(26, 7, 1, flow_control), AT(27, 0, 3, rnr_retry_count),
		AT(27, 3, 1, srq), AT(28, 0, 64, guid)) },
	[CM_RTU] = { 224, FIELDS(BOTH_IDS) },
	[CM_DREQ] = { 220, FIELDS(BOTH_IDS, AT(8, 0, 24, qpn)) },
	[CM_DREP] = { 224, FIELDS(BOTH_IDS) },
	[CM_SIDR_REQ] = { 216, FIELDS(
		AT(0, 0, 32, local_id), AT(4, 0, 16, pkey), AT(8, 0, 64, service_id)) },
	[CM_SIDR_REP] = { 136, FIELDS(
		AT(0, 0, 32, remote_id), AT(4, 0, 8, reason), AT(8, 0, 24, qpn),
		AT(12, 0, 64, service_id), AT(20, 0, 32, qkey)) },
	/* clang-format on */
};

size_t cm_private_size(enum cm_kind kind)
{
	return layouts[kind].private_size;
}

static uint64_t load_member(const struct cm_message *message, const struct field *field)
{
	const void *at = (const char *)message + field->member;

	switch (field->member_size) {
	case 1:
		return *(const uint8_t *)at;
	case 2:
		return *(const uint16_t *)at;
	case 4:
		return *(const uint32_t *)at;
	default:
		return *(const uint64_t *)at;
	}
}

static void store_member(struct cm_message *message, const struct field *field, uint64_t value)
{
	void *at = (char *)message + field->member;

	if (field->member_size == 1)
		*(uint8_t *)at = (uint8_t)value;
	else if (field->member_size == 2)
		*(uint16_t *)at = (uint16_t)value;
	else if (field->member_size == 4)
		*(uint32_t *)at = (uint32_t)value;
	else
		*(uint64_t *)at = value;
}

void mad_build(uint8_t bytes[MAD_SIZE], const struct cm_message *message)
{
	const struct layout *layout = &layouts[message->kind];
	uint8_t *body = bytes + MAD_HEADER_SIZE;

	memset(bytes, 0, MAD_SIZE);
	put32(bytes, MAD_BASE_VERSION << 24 | CLASS_CM << 16 | CLASS_CM_VERSION << 8 | METHOD_SEND);
	put64(bytes + MAD_TRANSACTION, message->transaction);
	put16(bytes + MAD_ATTRIBUTE, message->kind);
	/* Each field fits the 64 bits that start at its first byte. */
	for (const struct field *field = layout->fields; field->width; field++) {
		uint8_t *at = body + field->bit / 8;

		put64(at, get64(at) | load_member(message, field) << (64 - field->width) >>
					      field->bit % 8);
	}
	put32(bytes + MAD_MODIFIER, message->ece_options);
	for (size_t i = 0; message->kind == CM_REP && i < VENDOR_SIZE; i++)
		body[REP_VENDOR + i * REP_VENDOR_STRIDE] =
			(uint8_t)(message->ece_vendor >> 8 * (VENDOR_SIZE - 1 - i));
	if (message->kind == CM_REP && message->transport == CM_TRANSPORT_EXTENDED) {
		put24(body + REP_QPN, 0);
		put24(body + REP_XRC_QPN, message->qpn);
	}
	if (message->kind == CM_REQ) {
		memcpy(body + REQ_LOCAL_GID, &message->path.sgid, sizeof(struct in6_addr));
		memcpy(body + REQ_REMOTE_GID, &message->path.dgid, sizeof(struct in6_addr));
	}
	memcpy(bytes + MAD_SIZE - layout->private_size, message->private_data,
	       layout->private_size);
}

const char *mad_parse(struct cm_message *message, const uint8_t *bytes, size_t size)
{
	if (size != MAD_SIZE || bytes[0] != MAD_BASE_VERSION)
		return "it is no management datagram of 256 bytes and version 1";
	if (bytes[MAD_CLASS] != CLASS_CM || bytes[MAD_CLASS_VERSION] != CLASS_CM_VERSION ||
	    bytes[MAD_METHOD] != METHOD_SEND)
		return "it is not for the connection manager";

	uint16_t kind = get16(bytes + MAD_ATTRIBUTE);
	if (kind < CM_REQ || kind > CM_SIDR_REP)
		return "it is a connection manager's message that we do not support";

	const struct layout *layout = &layouts[kind];
	const uint8_t *body = bytes + MAD_HEADER_SIZE;

	memset(message, 0, sizeof(*message));
	message->kind = kind;
	message->transaction = get64(bytes + MAD_TRANSACTION);
	for (const struct field *field = layout->fields; field->width; field++)
		store_member(message, field,
			     get64(body + field->bit / 8) << field->bit % 8 >> (64 - field->width));
	message->ece_options = get32(bytes + MAD_MODIFIER);
	for (size_t i = 0; kind == CM_REP && i < VENDOR_SIZE; i++)
		message->ece_vendor =
			message->ece_vendor << 8 | body[REP_VENDOR + i * REP_VENDOR_STRIDE];
	if (kind == CM_REP && !message->qpn)
		message->qpn = get24(body + REP_XRC_QPN);
	if (kind == CM_REQ) {
		message->path.sgid = gid_from_bytes(body + REQ_LOCAL_GID);
		message->path.dgid = gid_from_bytes(body + REQ_REMOTE_GID);
	}
	memcpy(message->private_data, bytes + MAD_SIZE - layout->private_size,
	       layout->private_size);
	return NULL;
}

void cm_set_endpoints(struct cm_message *request, uint16_t space, const struct ip_endpoint *from,
		      const struct ip_endpoint *to)
{
	uint8_t *header = request->private_data;
	size_t skipped = gid_is_ipv4(&to->address) ? GID_AT_IPV4 : 0;

	request->service_id = (uint64_t)space << SERVICE_PORT_BITS | to->port;
	memset(header, 0, IP_HEADER_SIZE);
	header[IP_HEADER_AT_VERSION] = skipped ? 4 << 4 : 6 << 4;
	put16(header + IP_HEADER_AT_PORT, from->port);
	memcpy(header + IP_HEADER_AT_SOURCE + skipped, from->address.s6_addr + skipped,
	       IPV6_ADDRESS_SIZE - skipped);
	memcpy(header + IP_HEADER_AT_DESTINATION + skipped, to->address.s6_addr + skipped,
	       IPV6_ADDRESS_SIZE - skipped);
}

static struct in6_addr read_address(const uint8_t *at, int version)
{
	return version == 4 ? gid_from_ipv4(at + GID_AT_IPV4) : gid_from_bytes(at);
}

bool cm_get_endpoints(const struct cm_message *request, uint16_t *space, struct ip_endpoint *from,
		      struct ip_endpoint *to)
{
	const uint8_t *header = request->private_data;
	int version = header[IP_HEADER_AT_VERSION] >> 4;

	*space = (uint16_t)(request->service_id >> SERVICE_PORT_BITS);
	*from = (struct ip_endpoint){ read_address(header + IP_HEADER_AT_SOURCE, version),
				      get16(header + IP_HEADER_AT_PORT) };
	*to = (struct ip_endpoint){ read_address(header + IP_HEADER_AT_DESTINATION, version),
				    (uint16_t)request->service_id };
	return !(request->service_id >> 32) && !header[0] && (version == 4 || version == 6);
}

struct packet mad_packet(const struct route *route, const uint8_t bytes[MAD_SIZE], uint32_t psn)
{
	return (struct packet){ .route = route,
				.payload = bytes,
				.length = MAD_SIZE,
				.opcode = SERVICE_UD | OP_SEND_ONLY,
				.migrated = true,
				.pkey = route_pkey(route),
				.dest_qp = QPN_MANAGEMENT,
				.psn = psn & PSN_MASK,
				.src_qp = QPN_MANAGEMENT,
				.qkey = QKEY_MANAGEMENT };
}
