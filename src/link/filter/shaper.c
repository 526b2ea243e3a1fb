/* Keeps each link's clock, which all senders of the lab advance. */
#include "link/filter/shaper.h"

#include "wire/mad.h"

/* Ethernet, IPv4, UDP, the BTH and the ICRC. */
#define HEADER_BYTES 58
/* Enough to keep a link busy while its sender waits for a core, and well short of a QP's timeout.
 */
#define MAX_BACKLOG_TIME (4 * MILLISECOND)

/* At this rate, the most packets that a QP sends between two requests for an ACK take 9 ms. */
#define SLOW_RATE 500000000

struct path {
	struct lab_link *from, *to;
};

/* A group has no link of its own. */
static struct path path_of(const struct packet *packet)
{
	static struct lab_link plain;

	return (struct path){ lab_link_at(&packet->route->sgid) ?: &plain,
			      lab_link_at(&packet->route->dgid) ?: &plain };
}

nanos shaper_pushback(const struct packet *packet, nanos now)
{
	struct path path = path_of(packet);
	nanos until =
		MAX(load_relaxed(&path.from->sends_until), load_relaxed(&path.to->receives_until));

	/* ACKs and the connection manager's messages only get in line. */
	if (until < now + MAX_BACKLOG_TIME || !packet->length || packet->src_qp == QPN_MANAGEMENT)
		return 0;
	return until - now - MAX_BACKLOG_TIME / 2;
}

static bool is_slow(const struct lab_link *link)
{
	uint64_t rate = load_relaxed(&link->shape.rate);

	return rate && rate < SLOW_RATE;
}

bool shaper_needs_ack(const struct packet *packet)
{
	struct path path = path_of(packet);
	uint8_t service = packet->opcode & SERVICE_MASK;

	return (is_slow(path.from) || is_slow(path.to)) &&
	       (service == SERVICE_RC || service == SERVICE_XRC || service == SERVICE_DC) &&
	       !(packet_traits(packet) & (IS_RESPONSE | IS_READ));
}

bool shaper_loses(const struct packet *packet, uint64_t *random)
{
	struct path path = path_of(packet);

	return next_random(random) >> 32 <
	       MAX(load_relaxed(&path.from->shape.loss), load_relaxed(&path.to->shape.loss));
}

/* Returns when the packet's last bit has passed, or 0 if the link has no rate. */
static nanos take_turn(const struct lab_link *link, nanos *busy_until, uint64_t bits, nanos now)
{
	uint64_t rate = load_relaxed(&link->shape.rate);
	nanos old = load_relaxed(busy_until), end;

	if (!rate)
		return 0;
	do
		end = MAX(old, now) + bits * SECOND / rate;
	while (!__atomic_compare_exchange_n(busy_until, &old, end, true, __ATOMIC_RELAXED,
					    __ATOMIC_RELAXED));
	return end;
}

nanos shaper_schedule(const struct packet *packet, nanos now)
{
	struct path path = path_of(packet);
	uint64_t bits = 8 * ((uint64_t)packet->length + HEADER_BYTES);
	nanos sent = take_turn(path.from, &path.from->sends_until, bits, now);
	nanos received = take_turn(path.to, &path.to->receives_until, bits, now);
	nanos delay =
		MAX(load_relaxed(&path.from->shape.delay), load_relaxed(&path.to->shape.delay));

	return sent || received || delay ? MAX(MAX(sent, received), now) + delay : 0;
}
