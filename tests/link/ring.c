/* The shared-memory ring, with both ends in one thread. */
#include <stdlib.h>

#include "base/limits.h"
#include "check.h"
#include "link/shm/ring.h"

static struct ring ring;
static uint32_t last_delivered;

static void delivered(struct link_sink *sink, uint32_t qpn, uint8_t epoch, uint32_t psn,
		      uint32_t length)
{
	(void)sink;
	(void)length;
	assert_true(qpn == (3 << QP_INDEX_BITS | 9) && epoch == 5 && psn % 7 != 0 &&
		    psn > last_delivered);
	last_delivered = psn;
}

TEST(packets_of_any_size_pass_in_order_and_refused_ones_are_not_delivered)
{
	/* The positions wrap on the way. */
	static struct ring_producer producer = { &ring, .head = -1000U, .tail = -1000U };
	struct ring_consumer consumer = { &ring, .next = -1000U };
	struct link_sink sink = { .delivered = delivered };
	uint32_t sent = 0, taken = 0;
	uint64_t random = 1;

	memset(&ring, 0xff, sizeof(ring));
	while (taken < 20000) {
		struct packet packet = { .opcode = sent % 2 ? OP_SEND_ONLY : OP_WRITE_ONLY,
					 .psn = sent,
					 .src_qp = 9,
					 .epoch = 5,
					 .mtu_shift = 8 };
		const struct ring_slot *slot = ring_peek(&consumer);

		packet.length =
			(uint32_t)(next_random(&random) % (sent % 5 ? 40 : RING_SEGMENT + 1));
		uint8_t *payload = ring_reserve(&producer, &packet, 3 * RING_SEGMENT);
		if (payload && next_random(&random) % 8 > 2) {
			memset(payload, (int)sent++, packet.length);
			ring_commit(&producer, &packet, 0);
		} else if (slot) {
			assert_true(ring_read(&consumer, slot, 3, &packet, &(struct route){ 0 }) &&
				    packet.psn == taken);
			for (uint32_t i = 0; i < packet.length; i++)
				assert_true(packet.payload[i] == (uint8_t)taken);
			ring_advance(&consumer, taken++ % 7 == 0);
		}
		if (next_random(&random) % 4 == 0)
			ring_reclaim(&producer, ring_consumer_index(&consumer), &sink, 3);
	}
	assert_true(last_delivered > 19900);
}

TEST(nonsense_from_the_other_end_is_not_followed)
{
	static struct ring_producer producer = { &ring };
	struct ring_slot slot = { .opcode = OP_SEND_ONLY,
				  .length = 100,
				  .data_offset = RING_DATA_SIZE - 99 };

	assert_false(ring_read(&(struct ring_consumer){ &ring }, &slot, 3, &(struct packet){ 0 },
			       &(struct route){ 0 }));
	assert_ok(ring_reclaim(&producer, 20, NULL, 3));
}
