/* Each card behaves as its provider in rdma-core 65 does. The figures are worked out from those. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "verbs/rerun.h"

#define POISON 0xa5a5a5a5U

enum card {
	OWN,
	CONNECTX6,
	E810,
	BNXT,
	QEDR,
	SOFT_ROCE,
	CARDS
};

static const char *const names[CARDS] = { "", "connectx6", "e810", "bnxt", "qedr", "soft-roce" };
static enum card card;

/* The value for this process's card, of one for each. */
#define BY_CARD(...) ((const long[CARDS]){ __VA_ARGS__ }[card])

/* Returns true in a process that has one of the cards, and these settings too. */
static bool on_each_card(const char *settings)
{
	char all[200];

	for (card = 0; card < CARDS; card++) {
		snprintf(all, sizeof(all), "URNIC_CARD=%s %s", names[card], settings);
		if (rerun_with(all) && !strcmp(getenv("URNIC_CARD") ?: "?", names[card]))
			break;
	}
	if (card == CARDS)
		return false;

	int gid = (int)BY_CARD(0, 3, 1, 3, 3, 1);

	rig.init.cap = (struct ibv_qp_cap){
		.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1
	};
	rig.attr.max_rd_atomic = rig.attr.max_dest_rd_atomic = 8;
	rig.attr.ah_attr.grh.sgid_index = (uint8_t)gid;
	assert_ok(ibv_query_gid(rig.context, 1, gid, &rig.attr.ah_attr.grh.dgid));
	return true;
}

static int errno_of(const void *object)
{
	return object ? 0 : errno;
}

static struct ibv_qp_cap capacity_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_CAP, &init));
	return init.cap;
}

/* How many receives the QP, or its SRQ, takes. */
static uint32_t fill_receives(struct ibv_qp *qp)
{
	uint32_t count = 0;
	int err;

	while (!(err = post_recv(qp, count, span(&b, 0, 8))))
		count++;
	assert_int_equal(err, card == QEDR ? -ENOMEM : ENOMEM);
	return count;
}

TEST(a_qps_queues_hold_what_the_provider_gives_and_tells)
{
	if (!on_each_card(""))
		return;
	rig.init.cap = (struct ibv_qp_cap){ .max_send_wr = 100,
					    .max_recv_wr = 100,
					    .max_send_sge = 2,
					    .max_recv_sge = 3,
					    .max_inline_data = 64 };
	open_pair();

	struct ibv_qp_cap cap = capacity_of(a.qp);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, NULL, 0);
	uint32_t sends = 0;
	int err;

	assert_int_equal(cap.max_send_wr, BY_CARD(102, 102, 191, 100, 100, 127));
	assert_int_equal(cap.max_recv_wr, BY_CARD(128, 128, 127, 100, 100, 127));
	assert_int_equal(cap.max_send_sge, BY_CARD(2, 2, 2, 2, 2, 4));
	assert_int_equal(cap.max_recv_sge, BY_CARD(4, 4, 3, 3, 3, 3));
	assert_int_equal(cap.max_inline_data, BY_CARD(124, 124, 64, 64, 64, 64));
	assert_int_equal(fill_receives(b.qp), cap.max_recv_wr);
	/* The second round goes past the end of the ring. */
	for (int round = 0; round < 2; round++) {
		for (sends = 0; !(err = post(a.qp, wr)); sends++)
			;
		assert_int_equal(err, card == QEDR ? -ENOMEM : ENOMEM);
		assert_int_equal(sends, cap.max_send_wr);
		while (sends--)
			done(a.cq);
	}
}

TEST(the_smallest_qp_has_room_for_more_than_it_asked)
{
	if (!on_each_card(""))
		return;
	rig.init.cap.max_recv_wr = 1;
	open_pair();
	assert_int_equal(fill_receives(b.qp), BY_CARD(4, 4, 7, 1, 1, 1));

	struct ibv_sge sge = span(&a, 0, (uint32_t)BY_CARD(60, 60, 0, 0, 256, 16));
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	wr.send_flags |= IBV_SEND_INLINE;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, sge.length);
	sge.length++;
	assert_int_equal(post(a.qp, wr), BY_CARD(EINVAL, ENOMEM, EINVAL, ENOMEM, -EINVAL, EINVAL));
}

/* UCX asks for 4,095 of each, and posts as many receives as the SRQ tells. */
TEST(a_cq_holds_an_srq_that_was_asked_for_as_many)
{
	if (!on_each_card("") || card == E810)
		return;
	for (uint32_t asked = 4095; asked <= 4096; asked++) {
		struct ibv_srq_init_attr init = { .attr = { .max_wr = asked, .max_sge = 2 } };
		long rounded = asked == 4095 ? 4095 : 8191;
		struct ibv_srq_attr queried;

		rig.init.srq = ibv_create_srq(rig.pd, &init);
		b.cq = ibv_create_cq(rig.context, (int)asked, NULL, NULL, 0);
		create_qp(&b);
		assert_int_equal(init.attr.max_wr,
				 BY_CARD(rounded, rounded, 0, asked, asked, rounded));
		assert_int_equal(init.attr.max_sge, BY_CARD(3, 3, 0, 2, 4, 2));
		assert_ok(ibv_query_srq(rig.init.srq, &queried));
		assert_int_equal(queried.max_wr, init.attr.max_wr);
		assert_int_equal(fill_receives(b.qp), init.attr.max_wr);
		assert_true(b.cq->cqe >= (int)init.attr.max_wr);
	}
}

TEST(a_cq_has_the_providers_size)
{
	if (on_each_card(""))
		assert_int_equal(ibv_create_cq(rig.context, 100, NULL, NULL, 0)->cqe,
				 BY_CARD(127, 127, 100, 201, getpagesize() / 32, 127));
}

static int try_qp(enum ibv_qp_type type, uint64_t ops, uint32_t depth, uint32_t inline_bytes)
{
	struct ibv_qp_init_attr_ex init = rig.init;

	init.send_cq = init.recv_cq = a.cq;
	init.qp_type = type;
	init.comp_mask |= ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0;
	init.send_ops_flags = ops;
	init.cap.max_send_wr = depth;
	init.cap.max_inline_data = inline_bytes;

	struct ibv_qp *qp = ibv_create_qp_ex(rig.context, &init);

	return qp ? ibv_destroy_qp(qp) : errno;
}

TEST(a_connectx_has_the_room_that_its_headers_leave)
{
	static const struct {
		enum ibv_qp_type type;
		uint64_t ops;
		uint32_t most_inline, most_sends;
	} kinds[] = {
		{ IBV_QPT_RC, 0, 828, 8192 },
		{ IBV_QPT_XRC_SEND, 0, 812, 8192 },
		{ IBV_QPT_UD, 0, 956, 16384 },
		{ IBV_QPT_RC, IBV_QP_EX_WITH_SEND, 1004, 32768 },
		{ IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE, 988, 32768 },
		{ IBV_QPT_RC, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, 972, 32768 },
	};

	if (!rerun_with("URNIC_CARD=connectx6"))
		return;
	rig.init.cap.max_send_sge = 1;
	for (size_t i = 0; i < COUNT(kinds); i++) {
		for (uint32_t more = 0; more <= 1; more++) {
			assert_int_equal(
				try_qp(kinds[i].type, kinds[i].ops, 1, kinds[i].most_inline + more),
				more ? EINVAL : 0);
			assert_int_equal(
				try_qp(kinds[i].type, kinds[i].ops, kinds[i].most_sends + more, 0),
				more ? EINVAL : 0);
		}
	}
}

/* `has` is 1 for a card that has the verb. */
#define expect_verb(err, has) assert_int_equal(err, (has) ? 0 : EOPNOTSUPP)

TEST(a_verb_that_the_provider_lacks_is_refused)
{
	if (!on_each_card(""))
		return;

	int (*query_speed)(struct ibv_context *, uint32_t, uint64_t *) =
		dlsym(RTLD_DEFAULT, "ibv_query_port_speed");
	bool has_all = card <= CONNECTX6;
	struct ibv_cq_init_attr_ex cq = { .cqe = 8 };
	uint64_t speed;

	expect_verb(try_qp(IBV_QPT_RC, IBV_QP_EX_WITH_SEND, 1, 0), BY_CARD(1, 1, 0, 1, 0, 1));
	expect_verb(try_qp(IBV_QPT_RC, IBV_QP_EX_WITH_SEND_WITH_INV, 1, 0),
		    BY_CARD(1, 1, 0, 0, 0, 1));
	expect_verb(errno_of(ibv_create_cq_ex(rig.context, &cq)), BY_CARD(1, 1, 1, 0, 0, 1));
	cq.wc_flags = IBV_WC_STANDARD_FLAGS;
	expect_verb(errno_of(ibv_create_cq_ex(rig.context, &cq)), BY_CARD(1, 1, 0, 0, 0, 1));
	expect_verb(ibv_resize_cq(a.cq, 2000), card != QEDR);
	expect_verb(try_qp(IBV_QPT_UD, 0, 1, 0), card != QEDR);
	expect_verb(errno_of(ibv_create_ah(rig.pd, &rig.attr.ah_attr)), card != QEDR);
	expect_verb(errno_of(ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2)), BY_CARD(1, 1, 1, 0, 0, 1));
	expect_verb(errno_of(ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){ 0 })), has_all);
	expect_verb(errno_of(ibv_alloc_parent_domain(
			    rig.context, &(struct ibv_parent_domain_init_attr){ .pd = rig.pd })),
		    has_all);
	expect_verb(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_RIGHTS)
			    ? errno
			    : 0,
		    BY_CARD(1, 1, 1));
	assert_int_equal(ibv_advise_mr(rig.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, NULL, 0),
			 has_all ? EINVAL : EOPNOTSUPP);
	expect_verb(query_speed(rig.context, 1, &speed), has_all);

	int fd = dup(rig.context->cmd_fd);
	struct ibv_context *imported = ibv_import_device(fd);

	expect_verb(errno_of(imported), has_all);
	assert_ok(imported ? ibv_close_device(imported) : close(fd));
	if (card == QEDR)
		return;
	rig.init.qp_type = IBV_QPT_UD;
	create_qp(&a);
	expect_verb(ibv_attach_mcast(a.qp, &(union ibv_gid){ .raw = { 0xff, 0x0e, [15] = 1 } }, 0),
		    card != BNXT);
}

TEST(a_refused_post_has_the_providers_errno)
{
	if (!on_each_card(""))
		return;

	struct ibv_sge sges[5] = { span(&a, 0, 8) };
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, sges, 0);
	struct ibv_recv_wr *bad, recv = { .sg_list = sges, .num_sge = COUNT(sges) };

	create_qp(&a);
	assert_int_equal(post(a.qp, wr), BY_CARD(EINVAL, ENOMEM, EINVAL, EINVAL, -EINVAL, EINVAL));
	open_pair();
	wr.num_sge = COUNT(sges);
	assert_int_equal(post(a.qp, wr), BY_CARD(EINVAL, ENOMEM, EINVAL, ENOMEM, -EINVAL, EINVAL));
	assert_int_equal(ibv_post_recv(a.qp, &recv, &bad),
			 BY_CARD(EINVAL, EINVAL, EINVAL, ENOMEM, -ENOMEM, EINVAL));
	assert_int_equal(post(a.qp, request(IBV_WR_TSO, sges, 0)),
			 BY_CARD(EINVAL, EINVAL, EINVAL, -EINVAL, -EINVAL, EINVAL));
	assert_int_equal(post(a.qp, request(IBV_WR_ATOMIC_FETCH_AND_ADD, sges, 1)),
			 BY_CARD(0, 0, EINVAL, 0, 0, EINVAL));
	if (card == E810 || card == QEDR)
		return;

	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_SEND);

	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, COUNT(sges), sges);
	assert_int_equal(ibv_wr_complete(qp), BY_CARD(EINVAL, ENOMEM, 0, EINVAL, 0, ENOSPC));
}

/* The next completion, written over poison. */
static struct ibv_wc next_over_poison(struct ibv_cq *cq, enum ibv_wc_status status)
{
	double deadline = seconds() + 60;
	struct ibv_wc wc;

	memset(&wc, (uint8_t)POISON, sizeof(wc));
	while (!ibv_poll_cq(cq, 1, &wc))
		assert_true(seconds() < deadline);
	assert_int_equal(wc.status, status);
	return wc;
}

TEST(a_completion_has_only_the_fields_that_the_provider_writes)
{
	if (!on_each_card(""))
		return;
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	post_op(IBV_WR_SEND, 0, 8);
	post_op(IBV_WR_RDMA_READ, 0, 16);

	struct ibv_wc send = next_over_poison(a.cq, IBV_WC_SUCCESS);
	struct ibv_wc recv = next_over_poison(b.cq, IBV_WC_SUCCESS);

	assert_true(send.opcode == IBV_WC_SEND && send.wr_id == 1 && send.qp_num == a.qp->qp_num);
	assert_int_equal(send.byte_len, BY_CARD(8, POISON, 8, POISON, 8, 8));
	assert_int_equal(send.vendor_err, BY_CARD(0, POISON, POISON, POISON, POISON, 0));
	assert_int_equal(next_over_poison(a.cq, IBV_WC_SUCCESS).byte_len, 16);
	assert_true(recv.opcode == IBV_WC_RECV && recv.byte_len == 8);
	assert_int_equal(recv.imm_data, BY_CARD(0, POISON, POISON, POISON, POISON, 0));
	assert_int_equal(recv.src_qp == POISON, card == BNXT || card == QEDR);

	assert_ok(post_recv(b.qp, 2, span(&b, 0, 8)) | post_recv(b.qp, 3, span(&b, 0, 8)));

	struct ibv_send_wr with_imm = request(IBV_WR_SEND_WITH_IMM, NULL, 0);

	with_imm.imm_data = 77;
	assert_ok(post(a.qp, with_imm));
	assert_int_equal(next_over_poison(b.cq, IBV_WC_SUCCESS).imm_data, 77);
	assert_ok(move_to(b.qp, IBV_QPS_ERR));
	recv = next_over_poison(b.cq, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal((uint32_t)recv.opcode,
			 BY_CARD(IBV_WC_RECV, POISON, IBV_WC_RECV, IBV_WC_RECV, IBV_WC_RECV, 0));
	assert_true(recv.wr_id == 3 && !recv.wc_flags);
}

TEST(with_strict_a_card_has_only_its_own_rules)
{
	if (!on_each_card("URNIC_STRICT=1 URNIC_MEMLOCK=unlimited"))
		return;
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	post_op(IBV_WR_SEND, 0, 8);
	assert_int_equal(done(b.cq).wc_flags, card == OWN || card == SOFT_ROCE ? IBV_WC_GRH : 0);
	assert_int_equal(a.mr->lkey == a.mr->rkey, card != OWN);
	assert_int_equal(capacity_of(a.qp).max_inline_data, BY_CARD(0, 60, 0, 0, 0, 16));

	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, &sge, 0);

	wr.send_flags |= IBV_SEND_INLINE;
	assert_int_equal(post(a.qp, wr), card == E810 || card == QEDR ? 0 : EINVAL);
}

TEST(with_strict_only_a_connectx_raises_a_missed_event)
{
	if (!on_each_card("URNIC_STRICT=1 URNIC_MEMLOCK=unlimited"))
		return;
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	post_op(IBV_WR_SEND, 0, 8);
	done(a.cq);
	assert_ok(ibv_req_notify_cq(b.cq, 0));
	assert_int_equal(readable(rig.channel->fd, 20), card == CONNECTX6);
}

static int write_on_a_new_pair(void)
{
	open_pair();
	return post(a.qp, request(IBV_WR_RDMA_WRITE, NULL, 0));
}

TEST(only_soft_roces_doorbell_checks_who_rings_it)
{
	int status;

	if (!on_each_card("URNIC_STRICT=1 URNIC_MEMLOCK=unlimited"))
		return;

	pid_t child = fork();

	if (!child)
		_exit(write_on_a_new_pair());
	assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status));
	assert_int_equal(WEXITSTATUS(status), card == SOFT_ROCE ? EACCES : 0);
}

/* --check says what each queue would have pinned, since the rig's regions are past the limit. */
TEST(queues_pin_what_the_provider_allocates)
{
	static const struct {
		const char *card;
		int qp, cq, srq; /* in KiB */
	} sizes[] = {
		{ "connectx6", 272, 256, 256 },
		{ "e810", 164, 192 },
		{ "bnxt", 288, 188, 376 },
		{ "qedr", 128, 96, 240 },
	};
	char text[100];

	if (getpagesize() != 4096)
		skip();
	for (size_t i = 0; i < COUNT(sizes); i++) {
		snprintf(text, sizeof(text), "URNIC_CARD=%s URNIC_CHECK=1 URNIC_MEMLOCK=1500",
			 sizes[i].card);
		if (rerun_with(text)) {
			rig.init.cap = (struct ibv_qp_cap){ .max_send_wr = 1000,
							    .max_recv_wr = 1000,
							    .max_send_sge = 1,
							    .max_recv_sge = 1 };
			create_qp(&a);
			ibv_create_cq(rig.context, 3000, NULL, NULL, 0);
			ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){
						       .attr = { .max_wr = 3000, .max_sge = 1 } });
			return;
		}
		snprintf(text, sizeof(text), "ibv_create_qp needs %d KiB", sizes[i].qp);
		expect_line(text);
		snprintf(text, sizeof(text), "ibv_create_cq needs %d KiB", sizes[i].cq);
		expect_line(text);
		snprintf(text, sizeof(text), "ibv_create_srq needs %d KiB", sizes[i].srq);
		if (sizes[i].srq)
			expect_line(text);
	}
}

/* The struct of later headers, which the header that we build with may cut short. */
static uint32_t active_speed_ex(void)
{
	uint32_t words[16] = { 0 };

	assert_ok(verbs_get_ctx(rig.context)->query_port(rig.context, 1, (void *)words, 56));
	return words[13];
}

TEST(the_port_has_an_extended_speed)
{
	if (on_each_card(""))
		assert_int_equal(active_speed_ex(), BY_CARD(32, 64, 32, 32, 32, 1));
}

#define DUMP                                                                                      \
	"hca_id: mlx5_0 max_mr_size: 0xffffffff max_qp: 99 max_qp_wr: 32768 device_cap_flags: 0 " \
	"max_sge: 30 max_sge_rd: 30 max_cq: 99 max_cqe: 9999 max_mr: 99 max_pd: 99 "              \
	"max_qp_rd_atom: 16 max_qp_init_rd_atom: 16 atomic_cap: (1) max_mw: 0 max_mcast_grp: 0 "  \
	"max_mcast_qp_attach: 0 max_ah: 9 max_srq: 0 timestamp_mask: 0xffff "                     \
	"hca_core_clock: 156250khz port: 1 link_layer: infiniband max_msg_sz: 0x40000000 "        \
	"active_width: 4x (2) active_speed: 200.0 gbps (256)"

static uint64_t read_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_ok(ibv_query_rt_values_ex(rig.context, &values));
	return (uint64_t)values.raw_clock.tv_nsec;
}

TEST(a_dump_sets_the_clock_and_a_speed_past_ndr)
{
	struct ibv_cq_init_attr_ex init = { .cqe = 8,
					    .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };
	struct ibv_device_attr_ex all;

	if (!rerun_with("URNIC_CARD='" DUMP "'"))
		return;
	assert_true(rig.port.active_speed == 128 && active_speed_ex() == 256);
	assert_ok(ibv_query_device_ex(rig.context, NULL, &all));
	assert_int_equal(all.hca_core_clock, 156250);

	struct ibv_cq_ex *cq = ibv_create_cq_ex(rig.context, &init);
	double start = seconds();
	uint64_t before = read_clock();

	b.cq = ibv_cq_ex_to_cq(cq);
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)) | move_to(b.qp, IBV_QPS_ERR));
	assert_ok(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));

	uint64_t after = read_clock();

	assert_in_range(ibv_wc_read_completion_ts(cq), before, after);
	assert_in_range(after - before, 1, (seconds() - start) * 156250e3 + 1);
	ibv_end_poll(cq);
}
