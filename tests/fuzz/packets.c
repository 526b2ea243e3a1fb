/* Frames and packets: through their parsers and the offloads, and then into a live engine. */
#include "engine/engine.h"
#include "engine/qp.h"
#include "engine/tag_matching.h"
#include "engine/xrc_responder.h"
#include "fuzz.h"
#include "queue/tag_list.h"
#include "wire/icrc.h"
#include "wire/offload.h"
#include "wire/rss.h"
#include "wire/transport.h"

#define MEMORY 2048
#define KEY 0x100
#define DEPTH 4
#define TAGS 2

/* The QPs' n}

static void take_packet(const struct record *record)
{
	struct packet packet;

	if (transport_parse(&packet, record->bytes, record->size))
		return;
	icrc_check_blind(&(struct icrc_flow){ 0 }, record->bytes, record->size,
			 &(struct route){ .dgid = gid_from_ipv4("abcd") }, &(struct envelope){ 0 });
	/* Mostly past the first checks, which chance would seldom get by. */
if (record->kind & 0x10) {
	packet.pkey = DEFAULT_PKEY;
	packet.dest_qp %= XRC_SRQ;
	if (packet_traits(&packet) & HAS_XRCETH) {
		packet.dest_qp = FIRST_XRC_TARGET;
		packet_aim_at_srq(&packet, record->kind & 0x20 ? XRC_SENDER : XRC_SRQ);
	}
	packet.psn %= 16;
	packet.rkey = packet_traits(&packet) & HAS_DETH ? 0 : KEY;
	packet.va %= 2 * MEMORY;
}
packet.route = &route;
engine_receive(&engine, &packet);
}

static void take_frame(const struct record *record)
{
	static uint8_t segment[2 * MAX_FRAME_SIZE];
	uint32_t headers = offload_header_size(record->bytes, record->size), mss = record->kind;
	struct packet packet;
	struct frame frame;
	struct route from;
	struct frame_layout layout;
	struct flow_key key;

	frame_parse(&frame, &from, &packet, record->bytes, record->size);
	if (record->size >= GRH_SIZE)
		network_parse_grh(&from, record->bytes);
	offload_verify(record->bytes, record->size);
	for (uint32_t offset = 0; headers && headers + offset < record->size && offset < 4 * mss;
	     offset += mss)
		require(offload_segment(segment, record->bytes, record->size, offset, mss) <=
			headers + mss);
	offload_checksum(record->bytes, record->size);
	flow_describe(&key, &layout, record->bytes, record->size);
	rss_hash((uint8_t[RSS_KEY_SIZE]){ 1 }, RSS_FIELDS, &key);
	ipoib_verify(record->bytes, record->size);
	ipoib_checksum(record->bytes, record->size);
	if (mss % 128 && mss % 128 < record->size)
		ipoib_fit_segment(record->bytes, mss % 128, 0, (uint32_t)record->size - mss % 128,
				  UINT16_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* On the heap, where the sanitizer guards both of its ends. */
	uint8_t *memory = calloc(1, MEMORY);

	open_engine(memory);
	for (struct record record = { 0 }; next_record(&data, &size, &record);) {
		(record.kind & 0x80 ? take_frame : take_packet)(&record);
		engine.now += (nanos)(record.kind & 7) * 4 * MILLISECOND;
		timers_run(&engine.timers, engine.now);
		if (record.kind & 8)
			engine_transmit(&engine);
		/* No request completes twice. */
		require(cq_count(&cq) <= 2 * DEPTH + QPS * (DEPTH - 1) + 2 * TAGS);
	}
	free(memory);
	return 0;
}
