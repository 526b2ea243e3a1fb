/* Checksums and TCP or UDP segmentation for the frames of raw packet QPs, and for IP in datagrams.
 */
#include "wire/offload.h"

#include "wire/bytes.h"

#define IPV4_MORE_FRAGMENTS 1
#define TCP_FIN_AND_PSH 0x09
#define TCP_CWR 0x80

struct parsed {
	struct flow_key key;
	struct frame_layout at;
};

static struct parsed parse(const uint8_t *bytes, size_t size)
{
	struct parsed frame;

	flow_describe(&frame.key, &frame.at, bytes, size);
	return frame;
}

static bool has_whole_transport(const struct parsed *frame, size_t size)
{
	return frame->at.transport && frame->at.end >= frame->at.payload && frame->at.end <= size &&
	       !(frame->key.ip_flags & IPV4_MORE_FRAGMENTS);
}

static uint32_t checksum_place(const struct parsed *frame)
{
	return frame->at.transport +
	       (frame->key.protocol == IPPROTO_TCP ? TCP_AT_CHECKSUM : UDP_AT_CHECKSUM);
}

static uint16_t sum_ipv4(const uint8_t *ip)
{
	return checksum_fold(checksum_add(0, ip, ipv4_header_size(ip)));
}

static uint16_t sum_transport(const struct parsed *frame, const uint8_t *bytes)
{
	uint32_t length = frame->at.end - frame->at.transport;
	uint32_t sum =
		checksum_add(length + frame->key.protocol, frame->key.source, IPV6_ADDRESS_SIZE);

	sum = checksum_add(sum, frame->key.destination, IPV6_ADDRESS_SIZE);
	return checksum_fold(checksum_add(sum, bytes + frame->at.transport, length));
}

static void fill_checksums(struct parsed frame, uint8_t *bytes, size_t size)
{
	uint8_t *ip = bytes + frame.at.network;

	if (frame.key.ip_version == 4) {
		put16(ip + IPV4_AT_CHECKSUM, 0);
		put16(ip + IPV4_AT_CHECKSUM, sum_ipv4(ip));
	}
	if (!has_whole_transport(&frame, size))
		return;
	put16(bytes + checksum_place(&frame), 0);

	uint16_t sum = sum_transport(&frame, bytes);
	/* To UDP, 0 means that there is no checksum. */
	put16(bytes + checksum_place(&frame),
	      !sum && frame.key.protocol == IPPROTO_UDP ? 0xffff : sum);
}

static bool verify(struct parsed frame, const uint8_t *bytes, size_t size)
{
	bool ipv4 = frame.key.ip_version == 4;

	if (!has_whole_transport(&frame, size) || (ipv4 && sum_ipv4(bytes + frame.at.network)))
		return false;
	if (frame.key.protocol == IPPROTO_UDP && !get16(bytes + checksum_place(&frame)))
		return ipv4;
	return !sum_transport(&frame, bytes);
}

/* Makes the headers those of the segment at `offset`, where `left` bytes of payload remain. */
static void fit_headers(struct parsed frame, uint8_t *segment, uint32_t offset, uint32_t left,
			uint32_t mss)
{
	uint32_t end = frame.at.end = frame.at.payload + MIN(left, mss);
	uint8_t *ip = segment + frame.at.network, *transport = segment + frame.at.transport;

	if (frame.key.ip_version == 4) {
		put16(ip + IPV4_AT_LENGTH, end - frame.at.network);
		put16(ip + IPV4_AT_ID, get16(ip + IPV4_AT_ID) + offset / mss);
	} else {
		put16(ip + IPV6_AT_LENGTH, end - frame.at.network - IPV6_SIZE);
	}
	if (frame.key.protocol == IPPROTO_UDP) {
		put16(transport + UDP_AT_LENGTH, end - frame.at.transport);
	} else {
		put32(transport + TCP_AT_SEQUENCE, get32(transport + TCP_AT_SEQUENCE) + offset);
		transport[TCP_AT_FLAGS] &=
			~((offset ? TCP_CWR : 0) | (left > mss ? TCP_FIN_AND_PSH : 0));
	}
	fill_checksums(frame, segment, end);
}

void offload_checksum(uint8_t *bytes, size_t size)
{
	fill_checksums(parse(bytes, size), bytes, size);
}

bool offload_verify(const uint8_t *bytes, size_t size)
{
	return verify(parse(bytes, size), bytes, size);
}

uint32_t offload_header_size(const uint8_t *bytes, size_t size)
{
	return parse(bytes, size).at.payload;
}

size_t offload_segment(uint8_t *segment, const uint8_t *whole, size_t size, uint32_t offset,
		       uint32_t mss)
{
	struct parsed frame = parse(whole, size);
	uint32_t left = (uint32_t)size - frame.at.payload - offset;

	memcpy(segment, whole, frame.at.payload);
	memcpy(segment + frame.at.payload, whole + frame.at.payload + offset, MIN(left, mss));
	fit_headers(frame, segment, offset, left, mss);
	return frame.at.payload + MIN(left, mss);
}

static struct parsed parse_ipoib(const uint8_t *bytes, size_t size)
{
	struct parsed frame;

	flow_describe_ipoib(&frame.key, &frame.at, bytes, size);
	return frame;
}

void ipoib_checksum(uint8_t *bytes, size_t size)
{
	fill_checksums(parse_ipoib(bytes, size), bytes, size);
}

bool ipoib_verify(const uint8_t *bytes, size_t size)
{
	return size >= IPOIB_SIZE && get16(bytes) == ETHER_IPV4 &&
	       verify(parse_ipoib(bytes, size), bytes, size);
}

bool ipoib_fit_segment(uint8_t *segment, uint32_t header_size, uint32_t offset, uint32_t left,
		       uint32_t mss)
{
	struct parsed frame = parse_ipoib(segment, header_size);

	if (frame.at.payload != header_size)
		return false;
	fit_headers(frame, segment, offset, left, mss);
	return true;
}
