/* What Linux or a card refuses. docs/internals/testing.md says which of these Soft-RoCE refuses
 * too. */
#include <linux/capability.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "strict/modes.h"

#define KIB ((size_t)1024)
#define TOO_LATE 50e-6

static void drop_capabilities(void)
{
	assert_ok(syscall(SYS_capset,
			  &(struct __user_cap_header_struct){ _LINUX_CAPABILITY_VERSION_3 },
			  (struct __user_cap_data_struct[2]){ 0 }));
}

/* The errno of a registration, or 0. */
static int try_region(void *start, size_t length, int access)
{
	return ibv_reg_mr(rig.pd, start, length, access) ? 0 : errno;
}

static void set_memlock(rlim_t bytes)
{
	drop_capabilities();
	assert_ok(ibv_dereg_mr(a.mr) | ibv_dereg_mr(b.mr));
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }));
}

static void exceed_memlock(void)
{
	size_t page = (size_t)getpagesize();

	set_memlock(16 * page);

	struct ibv_mr *first = ibv_reg_mr(rig.pd, a.buffer, 8 * page, 0);

	/* Pages count once for each region, and a part of one counts whole. */
	assert_non_null(first);
	assert_int_equal(try_region(a.buffer + 1, 8 * page, 0), if_strict(ENOMEM));
	assert_int_equal(try_region(a.buffer, 8 * page, 0), 0);
	assert_int_equal(try_region(a.buffer, 1, 0), if_strict(ENOMEM));
	assert_ok(ibv_dereg_mr(first));
	assert_int_equal(try_region(b.buffer, 8 * page, 0), 0);
	if (!on_other_device())
		assert_int_equal(try_region(b.buffer, BUFFER_SIZE, IBV_ACCESS_ON_DEMAND), 0);
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	assert_int_equal(try_region(a.buffer, 1, 0), if_strict(EPERM));
}

TEST(regions_count_against_memlock)
{
	if (rerun_with(on_other_device() ? "" : "URNIC_STRICT=1 URNIC_EXPLAIN=1")) {
		exceed_memlock();
	} else if (!on_other_device()) {
		expect_line(
			"registration needs [0-9]+ KiB of pinned memory, and [0-9]+ KiB are pinned; `ulimit -l` allows [0-9]+$");
		rerun_with("URNIC_CHECK=1");
		expect_line("check: registration needs .* fails on a card");
		rerun_with("");
	}
}

TEST_PRINTS(a_cards_queues_count_against_memlock,
	    "URNIC_STRICT=1 URNIC_EXPLAIN=1 URNIC_CARD=e810 URNIC_MEMLOCK=3000",
	    "ibv_create_cq needs [0-9]+ KiB .* --memlock allows 3000$")
{
	assert_fails(ibv_create_cq(rig.context, 60000, NULL, NULL, 0), ENOMEM);
	for (int i = 0; i < 20; i++) {
		struct ibv_cq *cq = ibv_create_cq(rig.context, 4000, NULL, NULL, 0);

		assert_true(cq && !ibv_destroy_cq(cq));
	}
}

REFUSED(a_mapping_past_the_end_of_its_file, "cannot be pinned")
{
	size_t page = (size_t)getpagesize();
	int fd = memfd_create("short", 0);

	assert_ok(ftruncate(fd, (off_t)page));

	void *start = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	assert_int_equal(try_region(start, page, IBV_ACCESS_LOCAL_WRITE), 0);
	assert_int_equal(try_region(start, 4 * page, IBV_ACCESS_LOCAL_WRITE), if_strict(EFAULT));
	assert_int_equal(try_region(start, 4 * page, 0), if_strict(EFAULT));
	close(fd);
}

REFUSED(a_controlled_qkey, "needs CAP_NET_RAW")
{
	drop_capabilities();
	rig.init.qp_type = IBV_QPT_UD;
	create_qp(&a);
	create_qp(&b);
	rig.attr.qkey = 0x7fffffff;
	assert_ok(move_to(a.qp, IBV_QPS_INIT));
	rig.attr.qkey = 0x80010000;
	assert_int_equal(move_to(b.qp, IBV_QPS_INIT), if_strict(EPERM));
}

static void read_as_ucx(uint64_t address, uint32_t length, enum ibv_wc_status status)
{
	struct ibv_sge sge = span(&a, 0, length);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, &sge, 0);

	reconnect();
	wr.wr.rdma.remote_addr = address;
	wr.wr.rdma.rkey = 0xff;
	assert_ok(post(a.qp, wr));
	expect(a.cq, status);
}

REFUSED(the_fence_of_ucx, "UCX READs rkey 0xff for a fence.*UCX_FENCE_MODE=weak")
{
	open_pair();
	read_as_ucx(0, 16, IBV_WC_REM_ACCESS_ERR);
	read_as_ucx((uintptr_t)b.buffer, 8, IBV_WC_REM_ACCESS_ERR);
	read_as_ucx(0, 8, is_strict() ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
	assert_int_equal(all_zero(a.buffer, 8), !is_strict());
}

REFUSED(a_step_from_reset_to_err, "RESET->ERR")
{
	create_qp(&a);
	assert_int_equal(move_to(a.qp, IBV_QPS_ERR), if_strict(EINVAL));
	assert_int_equal(state_of(a.qp), is_strict() ? IBV_QPS_RESET : IBV_QPS_ERR);
}

/* The exit status of a child that calls the function. */
static int in_child(int (*function)(void))
{
	pid_t pid = fork();
	int status;

	if (!pid)
		_exit(function());
	assert_true(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
	return WEXITSTATUS(status);
}

static int allocate_pd(void)
{
	return ibv_alloc_pd(rig.context) ? 0 : errno;
}

static int deregister(void)
{
	return ibv_dereg_mr(a.mr);
}

static int query_device(void)
{
	return ibv_query_device(rig.context, &rig.device);
}

static int use_own_context(void)
{
	rig.context = ibv_open_device(rig.context->device);
	rig.pd = ibv_alloc_pd(rig.context);
	return try_region(a.buffer, 100, IBV_ACCESS_LOCAL_WRITE);
}

static int use_context_as_another_user(void)
{
	/* Only root can change, and the others still use the context in a child. */
	if (setegid(getegid() + 1) && errno != EPERM && errno != EINVAL)
		return errno;
	return allocate_pd();
}

/* libibverbs sends its commands by ioctl(), and Linux checks the caller only in write(). */
TEST(a_context_serves_a_forked_child_and_another_user)
{
	if (!on_other_device() && !rerun_with(STRICT)) {
		rerun_with(CHECK);
		assert_null(strstr(printed, "fails on a card"));
		return;
	}
	assert_ok(in_child(allocate_pd));
	assert_ok(in_child(query_device));
	assert_ok(in_child(use_context_as_another_user));
	assert_ok(in_child(use_own_context));
	assert_ok(in_child(deregister));
}

static struct rdma_event_channel *channel;

static int create_id(void)
{
	struct rdma_cm_id *id;

	return rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) ? errno : rdma_destroy_id(id);
}

REFUSED(a_channel_in_a_forked_child, "an rdma_cm channel is used in a forked child")
{
	channel = rdma_create_event_channel();
	assert_int_equal(in_child(create_id), if_strict(EACCES));
	assert_int_equal(create_id(), 0);
	rdma_destroy_event_channel(channel);
}

static enum rdma_cm_event_type next_event(struct rdma_cm_id **id)
{
	struct rdma_cm_event *event;

	assert_true(readable(channel->fd, 10000));
	assert_ok(rdma_get_cm_event(channel, &event));

	enum rdma_cm_event_type type = event->event;

	*id = event->id;
	rdma_ack_cm_event(event);
	return type;
}

REFUSED(a_listener_that_comes_late, "(before rdma_listen|nothing listens)")
{
	struct sockaddr_in address = { AF_INET };
	struct rdma_cm_id *listener, *client, *id;

	memcpy(&address.sin_addr, rig.attr.ah_attr.grh.dgid.raw + 12, sizeof(address.sin_addr));
	channel = rdma_create_event_channel();
	assert_ok(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) |
		  rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	assert_ok(rdma_bind_addr(listener, (void *)&address));
	address.sin_port = rdma_get_src_port(listener);
	assert_ok(rdma_resolve_addr(client, NULL, (void *)&address, 2000));
	assert_int_equal(next_event(&id), RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(client, 2000));
	assert_int_equal(next_event(&id), RDMA_CM_EVENT_ROUTE_RESOLVED);
	assert_ok(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = 99 }));
	/* Without the allowance, the rejection does not wait for the listener. */
	readable(channel->fd, is_strict() ? 10000 : 5);
	assert_ok(rdma_listen(listener, 1));
	assert_int_equal(next_event(&id),
			 is_strict() ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_CONNECT_REQUEST);
	if (id != client)
		rdma_destroy_id(id);
	rdma_destroy_id(client);
	rdma_destroy_id(listener);
	rdma_destroy_event_channel(channel);
}

/* The program polls, so urnic's thread leaves its lanes alone, and is then busy for a moment. */
static void send_and_be_late(void)
{
	assert_true(stays_empty(b.cq));
	post_op(IBV_WR_SEND, 0, 8);
	for (double end = seconds() + (on_other_device() ? 0.1 : TOO_LATE); seconds() < end;)
		;
}

/* Without --strict, urnic's thread may come by in time, so these two are tried more than once. */
#define ROUNDS 10

REFUSED(a_receive_that_is_posted_late, "(posted after its message|no receive is posted)")
{
	int received = 0;

	rig.attr.rnr_retry = 0;
	open_pair();
	for (int round = 0; round < ROUNDS; round++, reconnect()) {
		send_and_be_late();
		assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));

		enum ibv_wc_status status = next_wc(a.cq).status;

		assert_true(!status || status == IBV_WC_RNR_RETRY_EXC_ERR);
		received += !status;
	}
	assert_int_equal(!received, is_strict());
}

TEST(a_shared_receive_that_is_posted_late)
{
	if (!on_other_device() && !rerun_with(STRICT))
		return;
	rig.attr.rnr_retry = 0;
	rig.init.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	open_pair();
	send_and_be_late();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	expect(a.cq, IBV_WC_RNR_RETRY_EXC_ERR);
}

MISTAKE(a_cq_that_is_armed_late, "check: CQ, .* armed after a completion had arrived", NULL)
{
	struct ibv_cq *cq;
	void *context;
	int events = 0;

	open_pair();
	for (int round = 0; round < ROUNDS; round++) {
		b.cq = ibv_create_cq(rig.context, 8, NULL, rig.channel, 0);
		create_qp(&b);
		reconnect();
		assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
		send_and_be_late();
		assert_ok(ibv_req_notify_cq(b.cq, 0));
		done(a.cq);
		if (readable(rig.channel->fd, 20) &&
		    !ibv_get_cq_event(rig.channel, &cq, &context)) {
			ibv_ack_cq_events(cq, 1);
			events++;
		}
		done(b.cq);
	}
	assert_int_equal(!events, is_strict());
}

TEST(arming_and_then_polling_is_no_mistake)
{
	struct ibv_cq *cq;
	void *context;

	if (!rerun_with(CHECK)) {
		assert_null(strstr(printed, "fails on a card"));
		return;
	}
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	send_and_be_late();
	assert_ok(ibv_req_notify_cq(b.cq, 0));
	done(b.cq);
	if (readable(rig.channel->fd, 0) && !ibv_get_cq_event(rig.channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
}

MISTAKE(the_fields_of_a_failed_completion, NULL, NULL)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 8)) | move_to(b.qp, IBV_QPS_ERR) |
		  move_to(a.qp, IBV_QPS_ERR));
	post_op(IBV_WR_SEND, 0, 8);

	struct ibv_wc receive = expect(b.cq, IBV_WC_WR_FLUSH_ERR),
		      send = expect(a.cq, IBV_WC_WR_FLUSH_ERR);

	assert_true(receive.wr_id == 7 && receive.qp_num == b.qp->qp_num && !receive.vendor_err);
	assert_true(send.wr_id == 1 && send.qp_num == a.qp->qp_num);
	assert_int_equal(!(receive.opcode & IBV_WC_RECV), is_strict());
	assert_int_equal(!!(send.opcode & IBV_WC_RECV), is_strict());
	assert_int_equal(receive.byte_len && send.byte_len && receive.wc_flags && receive.imm_data,
			 is_strict());
}

TEST_PRINTS(reading_such_a_field_of_an_extended_cq, CHECK,
	    "check: CQ, .* the opcode of a failed completion was read")
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(rig.context, &(struct ibv_cq_init_attr_ex){ 8 });

	b.cq = ibv_cq_ex_to_cq(cq);
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 8)) | move_to(b.qp, IBV_QPS_ERR));
	assert_ok(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	ibv_end_poll(cq);
}

MISTAKE(comparing_a_receives_flags_whole, NULL, NULL)
{
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	post_op(IBV_WR_SEND_WITH_IMM, 0, 8);
	assert_int_equal(done(b.cq).wc_flags, IBV_WC_WITH_IMM | if_strict(IBV_WC_GRH));
}

REFUSED(an_rkey_in_place_of_the_lkey, "has the region's rkey 0x[0-9a-f]+ in place of its lkey")
{
	struct ibv_sge sge = { (uintptr_t)a.buffer, 8, a.mr->rkey };

	open_pair();
	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &sge, 0)));
	expect(a.cq, if_strict(IBV_WC_LOC_PROT_ERR));
	assert_int_equal(all_zero(b.buffer, 8), is_strict());
}

REFUSED(an_lkey_in_place_of_the_rkey, "has the region's lkey 0x[0-9a-f]+ in place of its rkey")
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	open_pair();
	wr.wr.rdma.rkey = b.mr->lkey;
	assert_ok(post(a.qp, wr));
	expect(a.cq, if_strict(IBV_WC_REM_ACCESS_ERR));
	assert_int_equal(all_zero(b.buffer, 8), is_strict());
}

REFUSED(inline_data_without_its_room, "max_inline_data")
{
	struct ibv_sge sge = span(&a, 0, 10);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	rig.init.cap.max_inline_data = 10;
	open_pair();
	wr.send_flags |= IBV_SEND_INLINE;
	assert_ok(post(a.qp, wr));
	sge.length++;
	assert_int_equal(post(a.qp, wr), if_strict(EINVAL));
}
