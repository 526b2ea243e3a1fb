/* libibumad on node1 of a subnet with a manager: RMPP, the issm file, and datagrams at random. */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

#define VENDOR_CLASS 0x30
#define VENDOR_HEADERS 40
#define GET 1
#define RESPONSE 0x80
#define QKEY 0x80010000
#define LONGEST 300000
#define PATIENCE_MS 60000

static uint64_t storage[(LONGEST + 64) / 8 + 1];
static uint8_t *const mad = (uint8_t *)storage + 64;

static int own_lid(void)
{
	umad_port_t port;

	assert_ok(umad_get_port("urnic0", 1, &port));

	int lid = (int)port.base_lid;

	umad_release_port(&port);
	return lid;
}

static int open_vendor_agent(int *port, bool serves, uint32_t flags)
{
	struct umad_reg_attr wanted = { VENDOR_CLASS,	 1,
					flags,		 { serves << GET },
					.oui = 0x025552, .rmpp_version = 1 };
	uint32_t agent;

	*port = umad_open_port("urnic0", 1);
	assert_ok(umad_register2(*port, &wanted, &agent));
	return (int)agent;
}

static uint8_t byte_at(int at, int size)
{
	return (uint8_t)(at * 31 + at / 256 + size);
}

static void send_long(int port, int agent, uint8_t method, int size, int timeout)
{
	memcpy(mad, (uint8_t[]){ 1, VENDOR_CLASS, 1, method }, 4);
	memcpy(mad + 24, (uint8_t[16]){ 1, 1, 1, [13] = 0x02, 0x55, 0x52 }, 16);
	for (int at = VENDOR_HEADERS; at < size; at++)
		mad[at] = byte_at(at, size);
	umad_set_addr(storage, own_lid(), 1, 0, (int)QKEY);
	assert_ok(umad_send(port, agent, storage, size, timeout, 0));
}

/* As libibumad's callers do: with room for one datagram first. */
static void receive_long(int port, int size)
{
	int length = 256;

	memset(storage, 0, sizeof(storage));
	if (size > length) {
		assert_int_equal(umad_recv(port, storage, &length, PATIENCE_MS), -ENOSPC);
		assert_int_equal(length, size);
	}
	assert_true(umad_recv(port, storage, &length, PATIENCE_MS) >= 0 && !umad_status(storage));
	assert_int_equal(length, size);
	for (int at = VENDOR_HEADERS; at < size; at++)
		assert_int_equal(mad[at], byte_at(at, size));
}

TEST(a_long_request_gets_a_long_response)
{
	static const int sizes[] = { 40, 41, 256, 257, 472, 473, 65 * 216 + 40, LONGEST };
	int asker, far, client = open_vendor_agent(&asker, false, 0),
			server = open_vendor_agent(&far, true, 0);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		mad[15] = (uint8_t)i;
		send_long(asker, client, GET, sizes[i], PATIENCE_MS);
		receive_long(far, sizes[i]);
		send_long(far, server, GET | RESPONSE, sizes[COUNT(sizes) - 1 - i], 0);
		receive_long(asker, sizes[COUNT(sizes) - 1 - i]);
	}
	assert_ok(umad_close_port(asker) | umad_close_port(far));
}

TEST(a_program_that_does_rmpp_itself_gets_each_segment_and_one_that_it_has_not_acknowledged_again)
{
	int asker, far, client = open_vendor_agent(&asker, false, 0),
			server = open_vendor_agent(&far, true, UMAD_USER_RMPP);

	send_long(asker, client, GET, 300, 0);
	for (int copy = 0; copy < 2; copy++) {
		assert_int_equal(umad_recv(far, storage, &(int){ 256 }, PATIENCE_MS), server);
		/* The first and active, number 1, and 2 * 220 bytes less the padding. */
		assert_memory_equal(mad + 26, ((uint8_t[]){ 3, 0, 0, 0, 0, 1, 0, 0, 1, 12 }), 10);
	}
	mad[3] |= RESPONSE;
	memcpy(mad + 25, (uint8_t[]){ 2, 1, 0, 0, 0, 0, 1, 0, 0, 0, 9 }, 11);
	umad_set_addr(storage, own_lid(), 1, 0, (int)QKEY);
	assert_ok(umad_send(far, server, storage, 256, 0, 0));
	do
		assert_int_equal(umad_recv(far, storage, &(int){ 256 }, PATIENCE_MS), server);
	while (mad[31] == 1);
	assert_memory_equal(mad + 26, ((uint8_t[]){ 5, 0, 0, 0, 0, 2, 0, 0, 0, 48 }), 10);
	assert_ok(umad_close_port(asker) | umad_close_port(far));
}

TEST(a_port_has_one_manager)
{
	assert_fails(open("/dev/infiniband/issm0", O_RDWR | O_NONBLOCK), EAGAIN);
}

static void begin_smp(int lid, uint8_t class, uint8_t attribute)
{
	memset(storage, 0, 64 + 256);
	memcpy(mad, (uint8_t[]){ 1, class, 1, GET, [17] = attribute }, 18);
	umad_set_addr(storage, lid, class != 1, 0, (int)QKEY);
}

/* The errors and the VL15 drops that perfquery shows for a port. */
static int drops_at(int port, int agent, int lid)
{
	begin_smp(lid, 4, 0x12);
	mad[65] = 1;
	assert_ok(umad_send(port, agent, storage, 256, PATIENCE_MS, 0));
	assert_true(umad_recv(port, storage, &(int){ 256 }, PATIENCE_MS) == agent &&
		    !umad_status(storage));
	return (mad[72] << 8 | mad[73]) + (mad[86] << 8 | mad[87]);
}

/* OpenSM gives its own port the first LID, and then the switch and the other hosts theirs. */
TEST(malformed_datagrams_are_counted_and_dropped)
{
	int port = umad_open_port("urnic0", 1), subnet = umad_register(port, 1, 1, 0, NULL),
	    counters = umad_register(port, 4, 1, 0, NULL);
	unsigned int seed = 30;

	for (int lid = 2; lid <= 4; lid++) {
		int before = drops_at(port, counters, lid);

		for (int i = 0; i < 40; i++) {
			begin_smp(lid, 1, 0x15);
			for (int at = 4; at < 256; at++)
				mad[at] = (uint8_t)rand_r(&seed);
			/* An unknown version, or a method that is no Get, Set or TrapRepress. */
			mad[i % 2 ? 0 : 3] = (uint8_t)(8 + rand_r(&seed) % 248);
			assert_ok(umad_send(port, subnet, storage, 256, 0, 0));
		}
		assert_int_equal(drops_at(port, counters, lid) - before, 40);
	}
	assert_int_equal(umad_recv(port, storage, &(int){ 256 }, 1), -ETIMEDOUT);
	assert_ok(umad_close_port(port));
}
