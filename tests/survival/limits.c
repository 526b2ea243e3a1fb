/* Running out of something gives an errno, and afterwards all works again. */
#include <fcntl.h>
#include <sys/resource.h>

#include "abi/protocol.h"
#include "base/limits.h"
#include "verbs/rerun.h"

static void check_that_traffic_flows(void)
{
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 100000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 100000);
}

static struct ibv_qp *small_qp(void)
{
	return ibv_create_qp(rig.pd,
			     &(struct ibv_qp_init_attr){ NULL, a.cq, a.cq, .qp_type = IBV_QPT_RC });
}

/* Returns the old one. */
static struct rlimit set_limit(int resource, rlim_t value)
{
	struct rlimit old;

	assert_ok(getrlimit(resource, &old));
	assert_ok(setrlimit(resource, &(struct rlimit){ value, old.rlim_max }));
	return old;
}

TEST(without_descriptors_verbs_fail_and_traffic_flows)
{
	if (!rerun_with("URNIC_EXPLAIN=1"))
		return;
	open_pair();

	struct rlimit old = set_limit(RLIMIT_NOFILE, 3);

	assert_fails(ibv_create_comp_channel(rig.context), EMFILE);
	assert_fails(ibv_open_device(rig.context->device), EMFILE);
	assert_fails(open("/dev/infiniband/rdma_cm", O_RDWR), EMFILE);
	assert_ok(ibv_query_port(rig.context, 1, &rig.port));
	post_op(IBV_WR_RDMA_WRITE, 0, 100000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 100000);
	assert_ok(setrlimit(RLIMIT_NOFILE, &old));
	check_that_traffic_flows();
}

TEST(without_memory_verbs_fail)
{
#if !defined(URNIC_SANITIZED)
	if (!rerun_with("URNIC_EXPLAIN=1"))
		return;

	struct rlimit old = set_limit(RLIMIT_AS, 1 << 20);

	assert_fails(ibv_create_cq(rig.context, MAX_CQE, NULL, NULL, 0), ENOMEM);
	assert_fails(small_qp(), ENOMEM);
	assert_ok(setrlimit(RLIMIT_AS, &old));
#endif
	check_that_traffic_flows();
}

TEST(past_the_last_qp_and_region_comes_enomem)
{
	struct ibv_qp *qps[2] = { 0 };
	struct ibv_mw *window = NULL;

	for (int i = 0; i < rig.device.max_qp; i++)
		assert_non_null(qps[i % 2] = small_qp());
	assert_fails(small_qp(), ENOMEM);
	for (int i = 2; i < rig.device.max_mr; i++)
		assert_non_null(window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1));
	assert_fails(ibv_reg_mr(rig.pd, a.buffer, 1, 0), ENOMEM);
	assert_ok(ibv_destroy_qp(qps[0]) | ibv_destroy_qp(qps[1]) | ibv_dealloc_mw(window));
	assert_non_null(ibv_reg_mr(rig.pd, a.buffer, 1, 0));
	check_that_traffic_flows();
}

static int call(int fd, struct message message, const struct fd_list *fds)
{
	return message_send(fd, &message, fds) ?: message_receive(fd, &message, NULL, 0) ?: message.status;
}

TEST(when_the_hosts_lanes_are_used_up_a_new_process_is_refused)
{
	int fds[MAX_LANE_IDS / MAX_LANES];

	if (!rerun_with("URNIC_EXPLAIN=1")) {
		expect_line("create_qp refused: this process cannot have more QP numbers");
		return;
	}
	for (size_t i = 0; i < COUNT(fds); i++) {
		struct sockaddr_un address;

		fds[i] = socket(AF_UNIX, SOCK_SEQPACKET, 0);
		assert_ok(connect(
			fds[i], (struct sockaddr *)&address,
			instance_address(&(struct instance){ geteuid(), NO_GROUP }, 0, &address)));
		assert_ok(call(fds[i],
			       (struct message){ .hello = { PROTOCOL_VERSION, .devices = 1 } },
			       NULL));
		while (!call(fds[i], (struct message){ .type = MESSAGE_OPEN_LANE }, NULL))
			;
	}
	assert_fails(small_qp(), ENOMEM);
	close(fds[0]);
	for (double began = seconds(); !small_qp();)
		assert_true(seconds() - began < 20);
	check_that_traffic_flows();
}
