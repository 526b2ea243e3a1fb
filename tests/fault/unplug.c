/* A device that is unplugged, or loses its interface, under this process. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "verbs/cm_rig.h"
#include "verbs/rerun.h"

static int count_devices(void)
{
	int count = -1;

	ibv_free_device_list(ibv_get_device_list(&count));
	return count;
}

static bool exists(const char *path)
{
	return !access(path, F_OK);
}

static void open_afresh_and_write(void)
{
	after_each(NULL);
	rig_open();
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 5000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 5000);
}

static void connect_and_end(void)
{
	struct rdma_cm_id *listener = listening_on(OWN), *client = routed(OWN, port_of(listener));
	struct rdma_cm_id *server = answered(client, listener);
	struct ibv_pd *pd = ibv_alloc_pd(server->verbs);

	assert_true(pd && !ibv_dealloc_pd(pd));
	assert_ok(rdma_destroy_id(server) | rdma_destroy_id(client) | rdma_destroy_id(listener));
}

TEST(the_device_leaves_and_comes_back_as_a_new_one)
{
	struct ibv_device *old = rig.context->device;

	open_pair();
	assert_true(exists("/sys/class/infiniband/urnic0"));
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)) | urnic("fault unplug"));
	expect_event(IBV_EVENT_DEVICE_FATAL, NULL);
	expect(b.cq, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(count_devices(), 0);
	assert_true(exists("/sys/class/infiniband") && exists("/dev/infiniband/rdma_cm"));
	assert_false(exists("/sys/class/infiniband/urnic0") || exists("/dev/infiniband/uverbs0") ||
		     exists("/sys/class/infiniband_verbs/uverbs0"));
	assert_fails(ibv_open_device(old), ENODEV);
	assert_fails(open("/dev/infiniband/umad0", O_RDWR), ENODEV);
	assert_ok(urnic("stat"));
	expect_line("^urnic0 +unplugged");

	assert_ok(urnic("fault replug"));
	assert_true(count_devices() == 1 && exists("/sys/class/infiniband/urnic0"));
	assert_fails(ibv_open_device(old), ENODEV);
	assert_fails(ibv_alloc_pd(rig.context), EIO);
	open_afresh_and_write();
	assert_int_not_equal(ibv_get_device_index(rig.context->device), ibv_get_device_index(old));
}

static int destroy_all(void)
{
	const int results[] = { ibv_destroy_qp(a.qp), ibv_destroy_qp(b.qp), ibv_destroy_cq(a.cq),
				ibv_dereg_mr(a.mr) };

	for (size_t i = 0; i < COUNT(results); i++)
		assert_int_equal(results[i], results[0]);
	return results[0];
}

static void expect_teardown(int err)
{
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
	struct ibv_sge range = { .length = 0 };
	struct ibv_qp_attr attr;
	union ibv_gid gid;

	open_pair();

	struct ibv_cq *cq = ibv_create_cq(rig.context, 1, NULL, NULL, 0);
	struct ibv_qp *member = ibv_create_qp(
		a.qp->pd,
		&(struct ibv_qp_init_attr){ .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD });

	assert_true(member && !ibv_attach_mcast(member, &group, 0));
	assert_ok(urnic("fault unplug") | urnic("fault replug"));
	assert_int_equal(ibv_advise_mr(a.qp->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &range, 1), EIO);
	assert_int_equal(ibv_detach_mcast(member, &group, 0),
			 getenv("RDMAV_ALLOW_DISASSOC_DESTROY") ? 0 : EIO);
	assert_int_equal(ibv_destroy_qp(member), err);
	assert_int_equal(ibv_destroy_cq(cq), err);
	assert_int_equal(post(a.qp, request(IBV_WR_SEND, NULL, 0)), EIO);
	assert_int_equal(move_to(a.qp, IBV_QPS_ERR), EIO);
	assert_int_equal(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }),
			 EIO);
	assert_int_equal(ibv_query_device(rig.context, &rig.device), EIO);
	assert_int_equal(ibv_query_port(rig.context, 1, &rig.port), EIO);
	assert_fails(ibv_query_gid(rig.context, 1, 0, &gid), EIO);
	assert_fails(ibv_query_pkey(rig.context, 1, 0, &(__be16){ 0 }), EIO);
	assert_int_equal(ibv_query_ece(a.qp, &(struct ibv_ece){ 0 }), EIO);
	assert_fails(ibv_create_comp_channel(rig.context), EIO);
	assert_int_equal(destroy_all(), err);
	open_afresh_and_write();
}

TEST(verbs_give_eio_and_teardown_works)
{
	expect_teardown(0);
}

TEST(with_strict_teardown_gives_eio_too)
{
	if (rerun_with("URNIC_STRICT=1"))
		expect_teardown(EIO);
}

TEST(unless_the_environment_allows_it_as_in_libibverbs)
{
	if (rerun_with("URNIC_STRICT=1 RDMAV_ALLOW_DISASSOC_DESTROY=1"))
		expect_teardown(0);
}

static void *sleep_for_a_completion(void *result)
{
	struct ibv_cq *cq;
	void *context;

	*(int *)result = ibv_get_cq_event(rig.channel, &cq, &context) ? errno : 0;
	return NULL;
}

static void *sleep_for_events(void *result)
{
	struct ibv_async_event event;
	int *fatal_events = result;

	while (!ibv_get_async_event(rig.context, &event))
		*fatal_events += event.event_type == IBV_EVENT_DEVICE_FATAL;
	return errno == EIO ? result : NULL;
}

TEST(sleepers_wake_with_eio)
{
	pthread_t threads[4];
	int results[COUNT(threads)] = { 0 };

	for (size_t i = 0; i < COUNT(threads); i++)
		assert_ok(pthread_create(&threads[i], NULL,
					 i < 2 ? sleep_for_a_completion : sleep_for_events,
					 &results[i]));
	assert_true(!readable(rig.channel->fd, 50) && !urnic("fault unplug"));
	for (size_t i = 0; i < COUNT(threads); i++) {
		void *returned;

		assert_ok(pthread_join(threads[i], &returned));
		assert_true(i < 2 ? results[i] == EIO : returned != NULL);
	}
	assert_int_equal(results[2] + results[3], 1);
	/* An event loop learns of it too. */
	assert_true(readable(rig.channel->fd, 0) && readable(rig.context->async_fd, 0));
	assert_ok(fcntl(rig.channel->fd, F_SETFL, O_NONBLOCK));
	sleep_for_a_completion(results);
	assert_true(results[0] == EIO && !urnic("fault replug"));
}

TEST(a_umad_file_wakes_its_pollers_and_fails)
{
	int fd = open("/dev/infiniband/umad0", O_RDWR);
	char datagram[320] = { 0 };

	assert_true(fd >= 0 && !readable(fd, 0) && !urnic("fault unplug"));
	assert_int_equal(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 10000), 1);
	assert_true(read(fd, datagram, sizeof(datagram)) < 0);
	assert_true(write(fd, datagram, sizeof(datagram)) < 0);
	assert_ok(close(fd) | urnic("fault replug"));
	fd = open("/dev/infiniband/umad0", O_RDWR);
	assert_true(fd >= 0 && !readable(fd, 50) && !close(fd));
}

TEST(ids_with_the_device_get_device_removal_and_a_wildcard_listener_goes_on)
{
	struct rdma_cm_id *anywhere = listening_on("0.0.0.0"), *listener = listening_on(OWN);
	struct rdma_cm_id *client = routed(OWN, port_of(listener)),
			  *server = answered(client, listener);
	struct rdma_cm_id *late = new_id(RDMA_PS_TCP), *again = new_id(RDMA_PS_TCP);
	int port = port_of(listener);

	assert_ok(rdma_establish(client));
	take(listener, RDMA_CM_EVENT_ESTABLISHED);
	assert_ok(urnic("fault unplug"));
	assert_true(readable(client->channel->fd, 0));
	take(client, RDMA_CM_EVENT_DEVICE_REMOVAL);

	struct rdma_cm_id *first = take(listener, RDMA_CM_EVENT_DEVICE_REMOVAL).id;
	struct rdma_cm_id *second = take(listener, RDMA_CM_EVENT_DEVICE_REMOVAL).id;

	assert_true((first == listener && second == server) ||
		    (first == server && second == listener));
	assert_fails(rdma_listen(listener, 1), ENXIO);
	assert_fails(rdma_bind_addr(late, address(OWN, 0)), ENODEV);
	assert_ok(rdma_resolve_addr(late, NULL, address(OWN, port), 1000));
	assert_int_equal(take(late, RDMA_CM_EVENT_ADDR_ERROR).status, -ENODEV);
	assert_false(readable(client->channel->fd, 50) || readable(anywhere->channel->fd, 0));

	/* The old listener has given its port up, though it is not destroyed yet. */
	assert_ok(urnic("fault replug") | rdma_bind_addr(again, address(OWN, port)));
	assert_ok(rdma_destroy_id(server) | rdma_destroy_id(client) | rdma_destroy_id(listener));
	client = routed(OWN, port_of(anywhere));
	server = answered(client, anywhere);
	assert_ok(ibv_query_device(server->verbs, &rig.device));
	assert_ok(rdma_destroy_id(server) | rdma_destroy_id(client) | rdma_destroy_id(anywhere));
	assert_ok(rdma_destroy_id(late) | rdma_destroy_id(again));
}

TEST(an_id_hears_of_it_before_a_verb_fails)
{
	struct rdma_cm_id *listener = listening_on(OWN);
	int status;
	pid_t pid = fork();

	if (!pid)
		_exit(urnic("fault unplug"));
	while (!ibv_query_device(rig.context, &rig.device))
		;
	assert_true(readable(listener->channel->fd, 0));
	assert_true(waitpid(pid, &status, 0) == pid && !status);
	assert_ok(rdma_destroy_id(listener) | urnic("fault replug"));
}

TEST(one_of_two_devices_leaves_alone)
{
	if (!rerun_with("URNIC_DEVICES=2"))
		return;

	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *second = ibv_open_device(list[1]);

	ibv_free_device_list(list);
	open_pair();
	assert_ok(urnic("fault unplug --device urnic1"));
	assert_true(readable(second->async_fd, 0) && !readable(rig.context->async_fd, 0));
	assert_true(count_devices() == 1 && exists("/sys/class/infiniband/urnic0") &&
		    !exists("/sys/class/infiniband/urnic1"));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	assert_ok(ibv_close_device(second) | urnic("fault replug"));
	assert_int_equal(count_devices(), 2);
}

TEST(a_stopped_process_does_not_miss_a_device_that_has_come_back)
{
	int status;
	pid_t pid = fork();

	if (!pid) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		rig_open();
		raise(SIGSTOP);
		expect_event(IBV_EVENT_DEVICE_FATAL, NULL);
		open_afresh_and_write();
		_exit(0);
	}
	assert_true(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
	assert_ok(urnic("fault unplug") | urnic("fault replug"));
	assert_true(!kill(pid, SIGCONT) && waitpid(pid, &status, 0) == pid);
	assert_ok(status);
}

static void ip(const char *commands)
{
	char line[300];

	snprintf(line, sizeof(line), "printf '%s' | ip -batch -", commands);
	assert_ok(system(line)); /* NOLINT(cert-env33-c) */
}

/* It comes last, since the others run on the first interface. */
TEST(the_device_goes_and_comes_with_its_interface)
{
	struct ibv_async_event event;

	if (!rerun_with("URNIC_NETDEV=eth0"))
		return;

	struct rdma_cm_id *listener = listening_on(OWN);

	open_pair();
	ip("link del eth0\\n");
	take(listener, RDMA_CM_EVENT_DEVICE_REMOVAL);
	/* As on Linux, the port may go down first. */
	do
		assert_ok(ibv_get_async_event(rig.context, &event));
	while (event.event_type != IBV_EVENT_DEVICE_FATAL);
	assert_true(!count_devices() && !exists("/sys/class/infiniband/urnic0"));
	ip("link add eth0 up type veth peer name eth1\\nlink set eth1 up\\naddress add " OWN
	   "/24 dev eth0\\n");
	assert_true(count_devices() == 1 && !rdma_destroy_id(listener));
	open_afresh_and_write();
	connect_and_end();
}
