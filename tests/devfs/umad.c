/* Stock libibumad on two InfiniBand devices. */
#include <infiniband/umad.h>
#include <sys/wait.h>

#include "verbs/rig.h"

#define CLASS 9
#define GET 1
#define RESPONSE 0x81

static long serves_get[2] = { 1 << GET };
static uint64_t storage[40];
static uint8_t *const mad = (uint8_t *)storage + 64;

static int send_mad(int port, int agent, uint8_t method, int lid, int timeout, int retries)
{
	memcpy(mad, (uint8_t[]){ 1, CLASS, 1, method }, 4);
	umad_set_addr(storage, lid, 1, 0, (int)0x80010000);
	return umad_send(port, agent, storage, 256, timeout, retries);
}

/* Returns the agent, or a negative errno. */
static int receive_mad(int port, int timeout)
{
	memset(storage, 0, sizeof(storage));
	return umad_recv(port, storage, &(int){ 256 }, timeout);
}

TEST(a_response_finds_its_request_and_each_device_sees_only_its_own)
{
	int asker = umad_open_port("urnic0", 1), near = umad_open_port("urnic0", 1),
	    far = umad_open_port("urnic1", 1);
	int client = umad_register(asker, CLASS, 1, 0, NULL),
	    server = umad_register(far, CLASS, 1, 0, serves_get);

	assert_true(client >= 0 && server >= 0 &&
		    umad_register(near, CLASS, 1, 0, serves_get) >= 0);
	assert_true(umad_register(far, CLASS, 1, 0, serves_get) < 0);
	mad[15] = 77;
	assert_ok(send_mad(asker, client, GET, 2, 20000, 0));
	assert_true(send_mad(asker, client, GET, 2, 20000, 0) < 0 && errno == EINVAL);
	assert_int_equal(receive_mad(far, 20000), server);
	assert_true(be16toh(umad_get_mad_addr(storage)->lid) == 1 && mad[15] == 77);
	mad[100] = 42;
	/* The second response is for no request. */
	assert_ok(send_mad(far, server, RESPONSE, 1, 0, 0) |
		  send_mad(far, server, RESPONSE, 1, 0, 0));
	assert_int_equal(receive_mad(asker, 20000), client);
	assert_true(!umad_status(storage) && mad[100] == 42);
	assert_true(receive_mad(asker, 20) == -ETIMEDOUT && receive_mad(near, 20) == -ETIMEDOUT);
	assert_ok(umad_close_port(asker) | umad_close_port(near) | umad_close_port(far));
}

TEST(an_unanswered_request_is_sent_again_and_then_times_out)
{
	int asker = umad_open_port("urnic0", 1), far = umad_open_port("urnic1", 1);
	struct umad_reg_attr wanted = { CLASS, 1, .method_mask = { 1 << GET } };
	int client = umad_register(asker, CLASS, 1, 0, NULL);
	uint32_t server;

	assert_ok(umad_register2(far, &wanted, &server));
	assert_ok(send_mad(asker, client, GET, 2, 20, 2));
	assert_int_equal(receive_mad(asker, 20000), client);
	assert_int_equal(umad_status(storage), ETIMEDOUT);
	for (int copies = 0; copies < 3; copies++)
		assert_int_equal(receive_mad(far, 20), server);
	assert_int_equal(receive_mad(far, 20), -ETIMEDOUT);

	/* With no server left, the port says that it does not know the method. */
	assert_ok(umad_unregister(far, (int)server));
	assert_ok(send_mad(asker, client, GET, 2, 20000, 0));
	assert_true(receive_mad(asker, 20000) == client && !umad_status(storage) && mad[5] == 0x0c);
	assert_ok(umad_close_port(asker) | umad_close_port(far));
}

TEST(a_child_that_closes_the_port_leaves_it_to_its_parent)
{
	int port = umad_open_port("urnic0", 1), client = umad_register(port, CLASS, 1, 0, NULL),
	    status;
	pid_t pid = fork();

	if (!pid)
		_exit(umad_close_port(port));
	assert_true(waitpid(pid, &status, 0) == pid && !status);
	assert_ok(send_mad(port, client, GET, 2, 20000, 0));
	assert_true(receive_mad(port, 20000) == client && !umad_status(storage));
	assert_ok(umad_close_port(port));
}

TEST(guid_info_lists_the_ports_guid)
{
	int port = umad_open_port("urnic0", 1), client = umad_register(port, 1, 1, 0, NULL);
	umad_port_t far;

	assert_ok(umad_get_port("urnic1", 1, &far));
	memset(storage, 0, sizeof(storage));
	memcpy(mad, (uint8_t[]){ 1, 1, 1, GET, [17] = 0x14 }, 18);
	umad_set_addr(storage, 2, 0, 0, 0);
	assert_ok(umad_send(port, client, storage, 256, 20000, 0));
	assert_true(receive_mad(port, 20000) == client && !umad_status(storage) && !mad[5]);
	assert_true(far.port_guid && all_zero(mad + 72, 56));
	assert_memory_equal(mad + 64, &far.port_guid, 8);
	assert_ok(umad_release_port(&far) | umad_close_port(port));
}

TEST(bad_registrations_and_sends_are_refused)
{
	int port = umad_open_port("urnic0", 1), agents = 0;

	assert_true(send_mad(port, 0, GET, 2, 0, 0) < 0 && errno == EINVAL);
	assert_true(umad_register(port, 7, 2, 0, serves_get) < 0 && umad_unregister(port, 3) < 0);
	while (umad_register(port, CLASS, 1, 0, NULL) >= 0)
		agents++;
	assert_int_equal(agents, 32);
	assert_fails(write(port, a.buffer, 70), EINVAL);
	assert_fails(write(port, a.buffer, 1000), EINVAL);
	assert_ok(umad_close_port(port));
}
