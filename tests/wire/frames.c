/* The wire code against captured frames, and against damage. */
#include <glob.h>
#include <pcap.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/crc.h"
#include "check.h"
#include "wire/frame.h"
#include "wire/icrc.h"
#include "wire/ip_ids.h"
#include "wire/mad.h"
#include "wire/transport.h"

static int datagrams;

static void rebuild_mad(const struct packet *packet)
{
	struct cm_message message;
	uint8_t bytes[MAD_SIZE];

	assert_null(mad_parse(&message, packet->payload, packet->length));
	mad_build(bytes, &message);
	/* Linux lets a REQ's rate run into the reserved bits before it. */
	if (message.kind == CM_REQ)
		bytes[24 + 91] |= packet->payload[24 + 91] & 0xc0;
	assert_memory_equal(bytes, packet->payload, MAD_SIZE);
	datagrams++;
}

static void rebuild(const uint8_t *bytes, size_t size)
{
	uint8_t copy[MAX_FRAME_SIZE];
	struct packet packet;
	struct frame frame;
	struct route route;

	assert_null(frame_parse(&frame, &route, &packet, bytes, size));
	assert_non_null(opcodes[packet.opcode].name);

	size_t rebuilt = frame_build(copy, &frame, &packet);
	size_t at = frame_overhead(&frame, &route);
	struct envelope guess = { .source_port = frame.envelope.source_port };

	/* Cards pad with whatever they have, and the ICRC covers that. */
	memcpy(copy + rebuilt - ICRC_SIZE - transport_padding(&packet),
	       packet.payload + packet.length, transport_padding(&packet));
	icrc_seal(copy + at, rebuilt - at, &route, &frame.envelope);
	assert_int_equal(rebuilt, size);
	assert_memory_equal(copy, bytes, size);
	if (!frame.envelope.roce_v1) {
		assert_true(icrc_check_blind(&(struct icrc_flow){ 0 }, bytes + at, size - at,
					     &route, &guess));
		assert_true(guess.ip_id == frame.envelope.ip_id &&
			    guess.ip_flags == frame.envelope.ip_flags);
	}
	if (packet.dest_qp == QPN_MANAGEMENT)
		rebuild_mad(&packet);

	for (size_t cut = 0; cut < size; cut++)
		assert_non_null(frame_parse(&frame, &route, &packet, bytes, cut));
	copy[size - ICRC_SIZE - 1] ^= 4;
	assert_ptr_equal(frame_parse(&frame, &route, &packet, copy, size), frame_bad_icrc);
}

static int rebuild_all(const char *path)
{
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *capture = pcap_open_offline(path, error);
	struct pcap_pkthdr *header;
	const uint8_t *bytes;
	int count = 0;

	assert_non_null(capture);
	for (; pcap_next_ex(capture, &header, &bytes) == 1; count++)
		rebuild(bytes, header->caplen);
	pcap_close(capture);
	return count;
}

TEST(soft_roce_frames_are_rebuilt_to_the_byte)
{
	glob_t found;

	assert_ok(glob("wire/captures/*.pcap", 0, NULL, &found));
	assert_int_equal(found.gl_pathc, 14);
	for (size_t i = 0; i < found.gl_pathc; i++)
		assert_true(rebuild_all(found.gl_pathv[i]) > 0);
	assert_true(datagrams > 15);
	globfree(&found);
}

/* That file's licences keep it out of this repository. */
TEST(frames_of_real_cards_are_rebuilt_to_the_byte)
{
	const char *path = getenv("REAL_CARDS_PCAP");

	if (!path || access(path, R_OK)) {
		print_message("REAL_CARDS_PCAP names no capture\n");
		skip();
	}
	assert_int_equal(rebuild_all(path), 7);
}

TEST(the_crc_and_its_copy_are_right_at_every_length)
{
	uint8_t bytes[700], copy[701];
	uint32_t wanted = 0;
	uint64_t random = 1;

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)next_random(&random);
	for (size_t length = 1; length <= sizeof(bytes); length++) {
		memset(copy, 0, sizeof(copy));
		wanted = ~crc_multiply(~wanted ^ bytes[length - 1], CRC_ONE >> 8);
		assert_int_equal(crc_extend(0, bytes, length, NULL), wanted);
		assert_int_equal(
			crc_extend(crc_extend(0, bytes, 1, copy), bytes + 1, length - 1, copy + 1),
			wanted);
		assert_true(!memcmp(bytes, copy, length) && !copy[length]);
	}
}

TEST(no_flipped_bit_passes_a_blind_check_even_in_a_peers_first_packet)
{
	struct route route = { .sgid = gid_from_ipv4("\xc6\x33\x64\x01"),
			       .dgid = gid_from_ipv4("\xc6\x33\x64\x02") };
	uint8_t bytes[MAX_HEADER_SIZE + 4096 + ICRC_SIZE] = { OP_SEND_MIDDLE };
	int solved = 0;

	icrc_seal(bytes, sizeof(bytes), &route,
		  &(struct envelope){ .ip_id = 999, .ip_flags = IPV4_DONT_FRAGMENT });
	for (size_t bit = 0; bit < 8 * sizeof(bytes); bit++) {
		struct envelope guess = { 0 };

		/* The ICRC leaves out the byte with the congestion bits. */
		if (bit / 8 == BTH_DEST_QP_WORD)
			continue;
		bytes[bit / 8] ^= 1 << bit % 8;
		if (icrc_check_blind(&(struct icrc_flow){ 0 }, bytes, sizeof(bytes), &route,
				     &guess)) {
			assert_false(id_history_believes(&(struct id_history){ 0 }, &guess, 0));
			solved++;
		}
		bytes[bit / 8] ^= 1 << bit % 8;
	}
	assert_int_equal(solved, 2);
}

static bool believes(struct id_history *history, int id, nanos now)
{
	return id_history_believes(
		history,
		&(struct envelope){ .ip_id = (uint16_t)id, .ip_flags = IPV4_DONT_FRAGMENT }, now);
}

/* How many ids would be believed next. */
static int count_credible(const struct id_history *history, nanos now)
{
	int count = 0;

	for (int id = 0; id <= UINT16_MAX; id++) {
		struct id_history copy = *history;

		count += believes(&copy, id, now);
	}
	return count;
}

TEST(a_peer_that_numbers_its_batches_is_believed_no_other_id)
{
	struct id_history history = { 0 };

	assert_true(believes(&history, 0, 0) && believes(&history, 7, 0) &&
		    believes(&history, 0, 0));
	for (int id = 1000; id < 60000; id += 1000)
		assert_false(believes(&history, id, 0));
	assert_true(believes(&history, 0, 0));
	assert_int_equal(count_credible(&history, 1000 * SECOND), BATCH_IDS);
}

TEST(a_peer_that_counts_is_followed_through_wraps_pauses_and_jumps)
{
	struct id_history history = { 0 };

	for (int id = 60000; id <= 140000; id++)
		assert_true(believes(&history, id, 0));
	assert_in_range(count_credible(&history, 0), 1000, 1100);
	assert_true(believes(&history, 149000, 10 * SECOND));
	assert_false(believes(&history, 170000, 10 * SECOND));
	assert_true(believes(&history, 170001, 10 * SECOND));
	assert_false(believes(&history, 190000, 10 * SECOND));
}

TEST(a_peer_whose_ids_have_no_order_loses_only_a_few_packets)
{
	struct id_history history = { 0 };
	uint64_t random = 1;
	int lost = 0;

	for (int i = 0; i < 100000; i++)
		lost += !believes(&history, (uint16_t)next_random(&random) | 64, 0);
	assert_in_range(lost, 1, 30);
}

TEST(only_a_flush_may_have_the_icrc_of_soft_roce)
{
	struct route route = { .sgid = gid_from_ipv4("\xc6\x33\x64\x01"),
			       .dgid = gid_from_ipv4("\xc6\x33\x64\x02") };
	const struct envelope sent = { .ip_id = 999 };
	static const uint8_t kinds[] = { OP_FLUSH, OP_WRITE_ONLY };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		uint8_t bytes[BTH_SIZE + FETH_SIZE + RETH_SIZE + ICRC_SIZE] = {
			kinds[i], [20] = 7
		};
		struct envelope guess = { 0 };

		icrc_seal(bytes, sizeof(bytes), &route, &sent);
		/* It covers the headers a second time. */
		icrc_finish(bytes, sizeof(bytes), 0, icrc_of(bytes, sizeof(bytes)));
		assert_int_equal(icrc_check(bytes, sizeof(bytes), &route, &sent),
				 kinds[i] == OP_FLUSH);
		assert_int_equal(icrc_check_blind(&(struct icrc_flow){ 0 }, bytes, sizeof(bytes),
						  &route, &guess),
				 kinds[i] == OP_FLUSH);
		assert_int_equal(guess.ip_id, kinds[i] == OP_FLUSH ? 999 : 0);
		bytes[20] ^= 1;
		assert_false(icrc_check(bytes, sizeof(bytes), &route, &sent));
	}
}
