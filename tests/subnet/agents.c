/* The fabric's management agents and its forwarding, with this test for a subnet manager. */
#include <stdlib.h>

#include "check.h"
#include "fabric/directed.h"
#include "fabric/leaf_spine.h"
#include "fabric/switch_agent.h"
#include "wire/bytes.h"
#include "wire/port_attributes.h"

/* Hosts 1 and 2 are on LEAF1, and 3 and 4 on LEAF2. Each node's LID is its number. */
enum {
	LEAF1 = FIRST_SWITCH,
	LEAF2,
	SPINE
};
#define UPLINK 3
#define NO_ANSWER (-1)

static struct fabric *fabric;
static uint8_t mad[MAD_SIZE];
static uint8_t *const data = mad + MAD_DATA;
static uint64_t key;
static nanos now;

/* Returns the status. A Set sends what `data` holds. */
static int ask(uint32_t node, uint8_t method, uint16_t attribute, uint32_t modifier)
{
	struct sma sma = {
		.fabric = fabric, .node = node, .query.entry = 1, .now = now, .description = ""
	};
	uint8_t request[MAD_SIZE];

	memcpy(mad, (uint8_t[MAD_HEADER_SIZE]){ 1, CLASS_SUBNET, 1, method }, MAD_HEADER_SIZE);
	put16(mad + MAD_ATTRIBUTE, attribute);
	put32(mad + MAD_MODIFIER, modifier);
	put64(mad + MAD_HEADER_SIZE, key);
	memcpy(request, mad, MAD_SIZE);
	if (!sma_answer(&sma, mad))
		return NO_ANSWER;
	sma_finish(&sma, request, mad);
	return get16(mad + MAD_STATUS);
}

/* Reads a PortInfo so that it can be sent back with no change. */
static void read_port(uint32_t node, uint32_t number)
{
	assert_ok(ask(node, METHOD_GET, PORT_INFO, number));
	data[PORT_AT_SPEED_AND_STATE] = data[PORT_AT_PHYSICAL_STATES] = 0;
}

static int move_port(uint32_t node, uint32_t number, uint8_t state)
{
	read_port(node, number);
	put16(data + PORT_AT_LID, node);
	data[PORT_AT_SPEED_AND_STATE] = state;
	return ask(node, METHOD_SET, PORT_INFO, number);
}

static void move_all(uint8_t state)
{
	for (uint32_t i = 1; i < fabric->ports_used; i++)
		if (fabric_port_is_up(&fabric->ports[i]))
			assert_ok(move_port(fabric->ports[i].node, fabric->ports[i].number, state));
}

static void route(uint32_t node, const uint8_t exits[4])
{
	memset(data, 0, SUBNET_DATA_SIZE);
	put16(data + 6, 4);
	assert_ok(ask(node, METHOD_SET, SWITCH_INFO, 0));
	memset(data, 255, SUBNET_DATA_SIZE);
	memcpy(data + 1, exits, 4);
	assert_ok(ask(node, METHOD_SET, UNICAST_TABLE, 0));
}

static void bring_up(void)
{
	move_all(IBV_PORT_ARMED);
	move_all(IBV_PORT_ACTIVE);
	route(LEAF1, (uint8_t[]){ 1, 2, UPLINK, UPLINK });
	route(LEAF2, (uint8_t[]){ UPLINK, UPLINK, 1, 2 });
	route(SPINE, (uint8_t[]){ 1, 1, 2, 2 });
}

static enum path_end send_to(uint16_t dlid, uint8_t sl, uint16_t payload)
{
	struct fabric_path path;

	fabric_forward(fabric, 1,
		       &(struct local_header){ .dlid = dlid, .sl = sl, .payload = payload }, &path);
	assert_true(path.end || fabric->ports[path.last].node == dlid);
	return path.end;
}

int before_each(void **state)
{
	(void)state;
	key = now = 0;
	fabric = calloc(1, sizeof(*fabric));
	assert_true(fabric_build_leaf_spine(fabric, 4, 2, 1));
	fabric_power_on(fabric, true);
	return 0;
}

int after_each(void **state)
{
	(void)state;
	free(fabric);
	return 0;
}

TEST(a_port_comes_up_only_in_order_and_with_its_peer)
{
	assert_int_equal(move_port(1, 1, IBV_PORT_ACTIVE), STATUS_BAD_VALUE);
	assert_ok(move_port(1, 1, IBV_PORT_ARMED));
	assert_int_equal(move_port(1, 1, IBV_PORT_ACTIVE), STATUS_BAD_VALUE);
	assert_int_equal(send_to(4, 0, 0), PATH_NOT_ACTIVE);
	assert_ok(move_port(LEAF1, 1, IBV_PORT_ARMED) | move_port(1, 1, IBV_PORT_ACTIVE));
	assert_int_equal(send_to(4, 0, 0), PATH_NO_ROUTE);
	assert_ok(move_port(1, 1, IBV_PORT_DOWN));
	assert_true(fabric_port(fabric, 1, 1)->state == IBV_PORT_INIT &&
		    fabric_port(fabric, LEAF1, 1)->state == IBV_PORT_INIT);
}

TEST(data_follows_the_tables)
{
	bring_up();
	assert_int_equal(send_to(4, 0, 4096), PATH_ARRIVES);
	route(SPINE, (uint8_t[]){ 1, 1, 255, 1 });
	assert_int_equal(send_to(3, 0, 0), PATH_NO_ROUTE);
	assert_int_equal(send_to(4, 0, 0), PATH_LOOPS);
	route(LEAF1, (uint8_t[]){ 1, 2, 2, 9 });
	assert_int_equal(send_to(3, 0, 0), PATH_WRONG_PORT);
	assert_int_equal(send_to(4, 0, 0), PATH_NO_ROUTE);
	assert_int_equal(send_to(5, 0, 0), PATH_NO_ROUTE);
}

TEST(a_link_keeps_to_its_mtu_and_its_lanes)
{
	bring_up();
	read_port(SPINE, 2);
	data[PORT_AT_NEIGHBOUR_MTU] = IBV_MTU_1024 << 4;
	assert_ok(ask(SPINE, METHOD_SET, PORT_INFO, 2));
	assert_true(send_to(4, 0, 1024) == PATH_ARRIVES && send_to(4, 0, 1028) == PATH_TOO_LONG);
	memset(data, 0, SUBNET_DATA_SIZE);
	data[1] = 0x0f;
	assert_ok(ask(SPINE, METHOD_SET, SL_TO_VL_TABLE, 1 << 8 | 2));
	assert_true(send_to(4, 2, 0) == PATH_ARRIVES && send_to(4, 3, 0) == PATH_NO_LANE);
}

TEST(a_multicast_packet_reaches_the_ports_in_the_tables)
{
	static const uint16_t members[] = { 1 << 1 | 1 << UPLINK, 1 << 2 | 1 << UPLINK,
					    1 << 1 | 1 << 2 };
	bool reached[FIRST_SWITCH];

	bring_up();
	for (uint32_t i = 0; i < COUNT(members); i++) {
		memset(data, 0, SUBNET_DATA_SIZE);
		put16(data + 2, members[i]);
		assert_ok(ask(LEAF1 + i, METHOD_SET, MULTICAST_TABLE, 1));
	}
	fabric_flood(fabric, 1, &(struct local_header){ .dlid = MULTICAST_LID + 33 }, 100, reached);
	assert_memory_equal(reached, ((bool[]){ false, false, false, false, true }), 5);
}

TEST(a_directed_route_needs_no_table_and_finds_its_way_back)
{
	struct route none = { .dlid = PERMISSIVE_LID };
	struct fabric_path path;

	memcpy(mad,
	       (uint8_t[MAD_SIZE]){ 1, CLASS_SUBNET_DIRECTED, [7] = 4, [32] = 255, 255, 255,
				    255, [129] = 1, UPLINK, 2, 2 },
	       MAD_SIZE);
	fabric_direct(fabric, 1, &none, mad, &path);
	assert_true(!path.end && fabric->ports[path.last].node == 4);
	assert_memory_equal(mad + 193, ((uint8_t[]){ 1, 1, UPLINK, 1 }), 4);
	put16(mad + MAD_STATUS, STATUS_RETURNING);
	fabric_direct(fabric, 4, &none, mad, &path);
	assert_true(!path.end && fabric->ports[path.last].node == 1);
	fabric_power_switch(fabric, SPINE, false);
	fabric_direct(fabric, 4, &none, mad, &path);
	assert_true(path.end == PATH_LINK_DOWN &&
		    path.last == fabric_port_at(fabric, LEAF2, UPLINK));
}

TEST(a_management_key_keeps_others_out_until_its_lease_ends)
{
	read_port(LEAF1, 0);
	put64(data + PORT_AT_KEY, 77);
	put16(data + PORT_AT_KEY_LEASE, 5);
	data[PORT_AT_PROTECTION_AND_LMC] = 2 << 6;
	assert_ok(ask(LEAF1, METHOD_SET, PORT_INFO, 0));
	assert_int_equal(ask(LEAF1, METHOD_GET, NODE_INFO, 0), NO_ANSWER);
	now = 6 * SECOND;
	read_port(LEAF1, 0);
	assert_true(get64(data + PORT_AT_KEY) == 77 && get16(data + PORT_AT_KEY_VIOLATIONS) == 1);
	assert_int_equal(ask(LEAF1, METHOD_SET, PORT_INFO, 0), NO_ANSWER);
	key = 77;
	assert_ok(ask(LEAF1, METHOD_SET, PORT_INFO, 0));
}

static void make_random_datagram(uint64_t *seed)
{
	static const uint8_t classes[] = { CLASS_SUBNET, CLASS_SUBNET_DIRECTED, CLASS_PERFORMANCE };

	/* Small numbers name ports and tables that exist. */
	uint64_t mask = next_random(seed) % 2 ? UINT64_MAX : 0x0303030303030303;

	for (size_t at = 0; at < MAD_SIZE; at += sizeof(uint64_t))
		put64(mad + at, next_random(seed) & mask);
	if (next_random(seed) % 8 == 0)
		return;
	memcpy(mad,
	       (uint8_t[]){ 1, classes[next_random(seed) % 3], 1,
			    (uint8_t)(next_random(seed) % 4) },
	       4);
	put16(mad + MAD_ATTRIBUTE, (uint32_t)(0x10 + next_random(seed) % 16));
	put32(mad + MAD_MODIFIER, get32(mad + MAD_MODIFIER) >> next_random(seed) % 32);
	put64(data + PORT_AT_KEY, 0);
}

static uint64_t drops_at(const struct fabric_port *port)
{
	const uint64_t *value = port->counters.value;

	return value[COUNT_RCV_ERRORS] + value[COUNT_VL15_DROPPED] +
	       fabric_end_port(fabric, port->node)->counters.value[COUNT_BAD_PKEY];
}

TEST(a_random_datagram_is_answered_or_counted_and_every_walk_ends)
{
	uint64_t seed = 30, answers = 0, drops = 0;
	bool reached[FIRST_SWITCH];

	bring_up();
	for (int i = 0; i < 100000; i++) {
		uint16_t entry = fabric_port_at(fabric, (uint32_t)(LEAF1 + next_random(&seed) % 3),
						1),
			 pkey = DEFAULT_PKEY;
		uint64_t before = drops_at(&fabric->ports[entry]);
		uint8_t request[MAD_SIZE];
		struct fabric_path path;

		make_random_datagram(&seed);
		memcpy(request, mad, MAD_SIZE);
		if (switch_answer(fabric, entry, &pkey, mad, 0)) {
			assert_int_equal(mad[MAD_METHOD], METHOD_GET | METHOD_RESPONSE);
			switch_finish(fabric, entry, request, mad);
			answers++;
		} else if (request[MAD_METHOD] != METHOD_TRAP_REPRESS) {
			assert_int_equal(drops_at(&fabric->ports[entry]), before + 1);
			drops++;
		}
		memcpy(mad, request, MAD_SIZE);
		ask(1, request[MAD_METHOD], get16(request + MAD_ATTRIBUTE),
		    get32(request + MAD_MODIFIER));
		fabric_direct(fabric, 2, &(struct route){ .dlid = get16(request + MAD_DATA) },
			      request, &path);
		assert_true(path.count <= MAX_HOPS && path.last && path.last < fabric->ports_used);
		fabric_flood(fabric, 3,
			     &(struct local_header){ .dlid = (uint16_t)(MULTICAST_LID + i % 64) },
			     0, reached);
	}
	assert_true(answers > 10000 && drops > 10000);
}
