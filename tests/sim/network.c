#include "network.h"

#include "wire/frame.h"

#define MAX_FLIGHTS 8192
/* Left for copies, and for the cm, which does not wait for room. */
#define SPARE_FLIGHTS 256
#define MAX_RUN 16
#define MAX_DELAY (30 * MILLISECOND)

struct flight {
	nanos due;
	uint64_t serial; /* keeps the order among frames that are due together */
	struct port *to;
	size_t size;
	bool paired;
	uint8_t bytes[MAX_FRAME_SIZE];
};

/* Each fault strikes one packet in so many, or none if 0. */
struct weather {
	uint32_t loss, burst, blackout, corruption, repeat, delay, mark, full;
	nanos max_delay, until;
};

static struct {
	struct port *ports[MAX_HOSTS];
	uint32_t port_count;
	struct weather weather;
	struct frame frame;
	bool ipv4;
	uint32_t splits;  /* one pair in so many arrives as two packets, or none if 0 */
	uint32_t squeeze; /* brief back-pressure, which is no fault */
	nanos latency;
	uint64_t serial;
	uint32_t flying, made;
	struct flight *newest; /* a copy of the last packet, or NULL if that was lost */
	bool damaged;	       /* the filter has had a frame damaged */
} net;

static struct flight flights[MAX_FLIGHTS];
/* A heap of the `flying` ones, and then the free ones, up to `made`. */
static struct flight *heap[MAX_FLIGHTS];
static uint8_t staged_payload[MAX_MTU];
static struct packet committed; /* the last one */

static bool is_earlier(const struct flight *a, const struct flight *b)
{
	return a->due != b->due ? a->due < b->due : a->serial < b->serial;
}

static struct flight *launch(nanos delay)
{
	uint32_t at = net.flying++;

	require(at < MAX_FLIGHTS, "the network is flooded");
	if (at == net.made)
		heap[net.made++] = &flights[at];

	struct flight *flight = heap[at];

	flight->due = world.now + net.latency + delay;
	flight->serial = net.serial++;
	for (; at && is_earlier(flight, heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = flight;
	return flight;
}

/* The flight lasts until the next launch. */
static const struct flight *land(void)
{
	struct flight *first = heap[0];
	struct flight *last = heap[--net.flying];
	uint32_t at = 0;

	for (uint32_t child; (child = 2 * at + 1) < net.flying; at = child) {
		child += child + 1 < net.flying && is_earlier(heap[child + 1], heap[child]);
		if (!is_earlier(heap[child], last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	heap[net.flying] = first;
	return first;
}

static bool strikes(uint32_t rarity)
{
	return world.now < net.weather.until && one_in(rarity);
}

/* When a fault that starts now ends. None outlasts the storm. */
static nanos spell(nanos longest)
{
	nanos until = world.now + any_scale(MICROSECOND, longest);

	return MIN(until, net.weather.until);
}

static bool is_lost(struct port *from, const struct port *to)
{
	if (strikes(net.weather.blackout))
		from->dark_until = spell(MAX(4 * (net.weather.until - world.now), MILLISECOND));
	if (strikes(net.weather.burst))
		from->burst = between(2, 20);
	if (from->burst && world.now < net.weather.until) {
		from->burst--;
		return true;
	}
	return world.now < MAX(from->dark_until, to->dark_until) || strikes(net.weather.loss);
}

static void trace_packet(const char *verb, const struct packet *packet)
{
	trace("%s > QP %#x: %s %s, PSN %#x, %u bytes, DMA %u, syndrome %#x%s",
	      gid_text(&packet->route->sgid), packet->dest_qp, verb, packet_name(packet),
	      packet->psn, packet->length, packet->dma_length, packet->syndrome,
	      packet->ack_request ? ", ACK requested" : "");
}

static void send_copy(struct port *to, struct packet packet)
{
	struct route route = *packet.route;
	bool late = strikes(net.weather.delay);
	struct flight *flight = launch(late ? any_scale(100, net.weather.max_delay) : 0);

	totals.delayed += late;
	if (strikes(net.weather.mark))
		route.traffic_class |= ECN_CONGESTED;
	packet.route = &route;
	net.newest = flight;
	flight->to = to;
	flight->paired = packet.paired;
	flight->size = frame_build(flight->bytes, &net.frame, &packet);
	if (!strikes(net.weather.corruption))
		return;
	totals.corrupted++;
	for (uint32_t flips = between(1, 3); flips; flips--) {
		uint32_t bit = between(0, (uint32_t)flight->size * 8 - 1);

		flight->bytes[bit / 8] ^= 1 << bit % 8;
	}
}

void network_send(struct port *from, const struct packet *packet)
{
	struct port *to = net.ports[packet->route->dgid.s6_addr[15] - 1];
	bool lost = is_lost(from, to);

	trace_packet(lost ? "lost" : "sent", packet);
	totals.packets++;
	totals.lost += lost;
	net.newest = NULL;
	if (lost)
		return;
	send_copy(to, *packet);
	for (; strikes(net.weather.repeat); totals.repeated++)
		send_copy(to, *packet);
}

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	struct port *port = container_of(link, struct port, link);

	require(packet->length <= MAX_MTU, "a packet has %u bytes", packet->length);
	if (world.now >= port->full_until && !port->promised) {
		if (strikes(net.weather.full))
			port->full_until = spell(20 * MILLISECOND);
		else if (one_in(net.squeeze) || net.flying > MAX_FLIGHTS - SPARE_FLIGHTS)
			port->full_until = world.now + any_scale(100, 20 * MICROSECOND);
	}
	*buffer =
		(struct tx_buffer){ .payload = world.now < port->full_until ? NULL : staged_payload,
				    .mode = COPY_PLAIN,
				    .waiters = &port->waiters };
	port->promised = buffer->payload;
}

/* As the udp link has it, the second packet of a pair that stays whole is taken first. */
static void send_pair(struct port *port, struct packet packet)
{
	static struct packet first;

	port->promised = !first.paired;
	if (!first.paired) {
		first = packet;
		return;
	}
	require(packet.opcode == OP_ACK, "%s is the second of a pair", packet_name(&packet));
	totals.late_acks += packet.ack_request;
	first.paired = false;
	packet.paired = !one_in(net.splits);
	network_send(port, packet.paired ? &packet : &first);
	network_send(port, packet.paired ? &first : &packet);
}

static void commit(struct link *link, const struct packet *packet)
{
	struct packet whole = *packet;

	whole.payload = staged_payload;
	committed = whole;
	container_of(link, struct port, link)->promised = false;
	if (whole.paired)
		send_pair(container_of(link, struct port, link), whole);
	else
		network_send(container_of(link, struct port, link), &whole);
}

static void damage(struct link *link)
{
	(void)link;
	net.damaged = true;
	if (net.newest)
		net.newest->bytes[net.newest->size - 1] ^= 1;
}

static uint32_t repeat(struct link *link, const uint8_t *from, uint32_t most)
{
	uint32_t count =
		net.flying > MAX_FLIGHTS - SPARE_FLIGHTS ? 0 : between(0, MIN(most, MAX_RUN));

	committed.ack_request = false;
	for (uint32_t i = 0; i < count; i++) {
		committed.psn = (committed.psn + 1) & PSN_MASK;
		committed.payload = from + (size_t)i * committed.length;
		network_send(container_of(link, struct port, link), &committed);
	}
	return count;
}

bool network_deliver(void)
{
	static uint8_t bytes[MAX_FRAME_SIZE];
	struct route route = { 0 };
	struct packet packet = { 0 };
	struct frame frame;

	if (!net.flying || heap[0]->due > world.now)
		return false;

	const struct flight *flight = land();

	memcpy(bytes, flight->bytes, flight->size);
	const char *problem = frame_parse(&frame, &route, &packet, bytes, flight->size);
	if (problem) {
		require(net.weather.corruption || net.damaged, "a sound frame was dropped: %s",
			problem);
		trace("dropped a frame: %s", problem);
		return true;
	}
	route.link = LINK_UDP;
	packet.paired = flight->paired;
	trace_packet("got", &packet);
	flight->to->sink->packet(flight->to->sink, &packet);
	return true;
}

void network_resume(void)
{
	for (uint32_t i = 0; i < net.port_count; i++) {
		struct port *port = net.ports[i];

		if (!list_empty(&port->waiters) && world.now >= port->full_until)
			port->sink->resume(port->sink, &port->waiters);
	}
}

nanos network_next(void)
{
	nanos next = net.flying ? heap[0]->due : NEVER;

	for (uint32_t i = 0; i < net.port_count; i++)
		if (!list_empty(&net.ports[i]->waiters))
			next = MIN(next, net.ports[i]->full_until);
	return next;
}

static uint32_t any_rarity(uint32_t commonest)
{
	return one_in(3) ? 0 : (uint32_t)any_scale(commonest, 32 * commonest);
}

void network_storm(nanos duration)
{
	struct weather *weather = &net.weather;

	/* An earlier storm ends here. */
	for (uint32_t i = 0; i < net.port_count; i++)
		net.ports[i]->dark_until = 0;
	weather->until = world.now + duration;
	weather->loss = any_rarity(5);
	weather->burst = any_rarity(50);
	weather->blackout = any_rarity(40);
	weather->corruption = any_rarity(10);
	weather->repeat = any_rarity(4);
	weather->delay = any_rarity(2);
	weather->mark = any_rarity(4);
	weather->full = any_rarity(4);
	weather->max_delay = any_scale(10 * MICROSECOND, MAX_DELAY);
}

nanos network_calm_at(void)
{
	return net.weather.until ? net.weather.until + net.weather.max_delay + net.latency : 0;
}

/* The last byte of an address tells the port, for a group too. A host's IPv4 address is a lab's. */
static struct in6_addr make_address(uint8_t first, uint8_t middle, uint8_t last)
{
	if (net.ipv4)
		return gid_from_ipv4((uint8_t[]){ first, 18, middle, last });
	return (struct in6_addr){ .s6_addr = { first, 5, [14] = middle, last } };
}

struct in6_addr network_group(const struct port *port, uint8_t number)
{
	return make_address(net.ipv4 ? 239 : 0xff, number, port->address.s6_addr[15]);
}

void network_plug(struct port *port, uint8_t index, struct link_sink *sink)
{
	static const struct link_ops ops = { reserve, commit, .repeat = repeat, .damage = damage };

	*port = (struct port){
		.link = { &ops, &port->caps },
		.caps = { DELIVERY_BY_ACKS, .pairs = true,
			  .window = (uint32_t)any_scale(8192, 1 << 20) },
		.sink = sink,
		.address = make_address(net.ipv4 ? 198 : 0xfd, 0, index + 1),
	};
	list_init(&port->waiters);
	net.ports[index] = port;
	net.port_count++;
}

void network_begin(void)
{
	memset(&net, 0, sizeof(net));
	net.ipv4 = one_in(2);
	net.latency = any_scale(MICROSECOND, 200 * MICROSECOND);
	net.squeeze = any_rarity(4);
	net.splits = any_rarity(4);
	net.frame.tagged = one_in(4);
	net.frame.envelope.source_port = (uint16_t)between(0xc000, 0xffff);
	net.frame.envelope.ip_flags = IPV4_DONT_FRAGMENT;
}
