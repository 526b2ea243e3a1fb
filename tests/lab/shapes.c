/* The text of --link, and what a lab's links do to packets, under a clock that is handed in. */
#include <string.h>

#include "check.h"
#include "fabric/ecmp.h"
#include "fabric/leaf_spine.h"
#include "link/filter/crossing.h"

#define START SECOND
/* With its headers, such a packet has 10,000 bits: 10 us at 1 Gb/s. */
#define PAYLOAD 1192

static struct lab_state shared = { .hosts = MAX_LAB_HOSTS, .rails = 1 };
static struct fabric fabric;
static char problem[FAULT_PROBLEM_SIZE];

static struct link_shape shape_of(const char *text)
{
	struct link_shape shape = { 0 };

	if (!link_shape_parse(&shape, text, problem))
		fail_msg("%s", problem);
	return shape;
}

TEST(each_spelling_is_read)
{
	static const char *const texts[] = { "rate=10g,delay=20us,loss=0.5%",
					     " Rate = 10 Gbit/s, DELAY=.02ms, loss=.5 %,\r",
					     "loss=0.5%,rate=10000Mbps,delay=20US" };

	for (size_t i = 0; i < COUNT(texts); i++) {
		struct link_shape shape = shape_of(texts[i]);

		assert_true(shape.rate == 10000000000 && shape.delay == 20 * MICROSECOND &&
			    shape.loss == ALWAYS / 200);
	}
	assert_int_equal(shape_of("rate=1g,delay=1ms,rate=off").rate, 0);
	assert_int_equal(shape_of("rate=1g,delay=1ms,off").delay, 0);
}

TEST(what_is_ambiguous_or_wrong_is_named)
{
	static const char *const cases[][2] = {
		{ "rate=10", "k, m or g" },  { "rate=10GB", "bytes" },	  { "rate=1k", "100k" },
		{ "rate=999999t", "1000g" }, { "delay=20", "20us" },	  { "delay=11s", "10s" },
		{ "loss=1", "1%" },	     { "loss=101%", "1%" },	  { "rate", "k, m or g" },
		{ "speed=1g", "rate=10g" },  { "rate=-1g", "k, m or g" },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		assert_false(link_shape_parse(&(struct link_shape){ 0 }, cases[i][0], problem));
		if (!strstr(problem, cases[i][0]) || !strstr(problem, cases[i][1]))
			fail_msg("%s: %s", cases[i][0], problem);
	}
}

static void shape_link(uint32_t host, const char *text)
{
	struct fabric_port *port = fabric_port(&fabric, host, 1);

	port->shape = fabric.ports[port->peer].shape = shape_of(text);
}

static void begin_lab(const char *first, const char *second)
{
	lab = &shared;
	lab_fabrics = memset(&fabric, 0, offsetof(struct fabric, nodes));
	fabric.flat = true;
	assert_true(fabric_build_leaf_spine(&fabric, lab->hosts, 1, 0));
	fabric_power_on(&fabric, false);
	ecmp_find_routes(&fabric);
	shape_link(1, first);
	shape_link(2, second);
}

static nanos arrival_of(const struct packet *packet, nanos now)
{
	return crossing_make(packet, now, &(uint64_t){ 1 }).arrival;
}

static bool needs_ack(const struct packet *packet)
{
	return crossing_make(packet, START, &(uint64_t){ 1 }).needs_ack;
}

static const struct packet *between(uint8_t from, uint8_t to)
{
	static struct route route;
	static struct packet packet = { &route, .length = PAYLOAD, .src_qp = 0x2000 };

	route.sgid = gid_from_ipv4((uint8_t[]){ 198, 18, 0, from });
	route.dgid = gid_from_ipv4((uint8_t[]){ 198, 18, 0, to });
	return &packet;
}

TEST(a_path_has_the_lower_rate_and_the_longer_delay_in_each_direction)
{
	begin_lab("rate=1g,delay=1ms", "rate=10g,delay=3ms");
	for (nanos i = 1; i <= 100; i++) {
		nanos arrival = START + i * 10 * MICROSECOND + 3 * MILLISECOND;

		assert_int_equal(arrival_of(between(1, 2), START), arrival);
		assert_int_equal(arrival_of(between(2, 1), START), arrival);
	}
	assert_int_equal(arrival_of(between(3, 4), START), 0);
}

TEST(senders_share_the_link_of_their_receiver_and_wait_when_it_is_full)
{
	nanos last = 0;

	begin_lab("rate=1g", "off");
	for (uint8_t sender = 2; sender < 202; sender++)
		last = arrival_of(between(sender, 1), START);
	assert_int_equal(last, START + 2 * MILLISECOND);
	assert_int_equal(crossing_pushback(between(2, 1), START), 0);
	for (int i = 0; i < 1000; i++)
		last = arrival_of(between(2, 1), START);
	assert_in_range(crossing_pushback(between(3, 1), START), 1, last - START - 1);
	assert_int_equal(crossing_pushback(between(2, 3), START), 0);
}

TEST(a_share_is_lost_once_though_both_links_have_it)
{
	uint64_t random = 1;
	int lost = 0;

	begin_lab("loss=2.5%", "loss=2.5%");
	for (int i = 0; i < 100000; i++)
		lost += crossing_make(between(1, 2), START, &random).end == PATH_LOSS;
	assert_in_range(lost, 2300, 2700);
}

TEST(on_a_slow_link_each_reliable_packet_asks_for_an_ack)
{
	struct packet packet = *between(1, 2);

	begin_lab("rate=10m", "off");
	packet.opcode = SERVICE_RC | OP_WRITE_MIDDLE;
	assert_true(needs_ack(&packet));
	packet.opcode = SERVICE_XRC | OP_WRITE_MIDDLE;
	assert_true(needs_ack(&packet));
	packet.opcode = SERVICE_XRC | OP_ACK;
	assert_false(needs_ack(&packet));
	packet.opcode = SERVICE_UC | OP_WRITE_MIDDLE;
	assert_false(needs_ack(&packet));
}
