/* With --card, the queries give the card's limits, and each verb takes the limit and refuses one
 * more. */
#include <stdio.h>
#include <sys/mman.h>

#include "verbs/rerun.h"

static const struct card {
	const char *name;
	uint32_t depth, sge, inline_bytes, reads, cqe, qps, ipv4_gid, gbps;
	bool atomics, srqs, windows, uc;
} cards[] = {
	{ "connectx6", 32768, 30, 828, 16, 4194303, 65536, 3, 100, true, true, true, true },
	{ "e810", 8127, 6, 101, 8, 1048574, 4092, 1, 100, .windows = true },
	{ "bnxt", 4351, 6, 96, 126, 4194303, 65536, 3, 100, true, true },
	{ "qedr", 32767, 4, 256, 32, 4194303, 8568, 3, 25, true, true },
	{ "soft-roce", 32768, 32, 512, 128, 32767, 65536, 1, 2, true, true, true, true },
};

static const struct card *card;

/* Returns true in a process that has one of the cards. The rig then fits that card. */
static bool on_each_card(void)
{
	char setting[100];

	for (card = cards; card < cards + COUNT(cards); card++) {
		snprintf(setting, sizeof(setting), "URNIC_CARD=%s URNIC_EXPLAIN=1", card->name);
		if (rerun_with(setting) && !strcmp(getenv("URNIC_CARD") ?: "", card->name))
			break;
	}
	if (card == cards + COUNT(cards))
		return false;
	rig.init.cap.max_inline_data = 0;
	rig.attr.max_rd_atomic = rig.attr.max_dest_rd_atomic = 8;
	rig.attr.ah_attr.grh.sgid_index = (uint8_t)card->ipv4_gid;
	assert_ok(ibv_query_gid(rig.context, 1, (int)card->ipv4_gid, &rig.attr.ah_attr.grh.dgid));
	return true;
}

/* The errno, or 0. What is written back must lie between the wish and the card's limit. */
static int try_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = { NULL, a.cq, a.cq, NULL, cap, type };
	struct ibv_qp *qp = ibv_create_qp(rig.pd, &init);

	if (!qp)
		return errno;
	assert_in_range(init.cap.max_send_wr, cap.max_send_wr, card->depth);
	assert_in_range(init.cap.max_recv_wr, cap.max_recv_wr, card->depth);
	assert_in_range(init.cap.max_inline_data, cap.max_inline_data, card->inline_bytes);
	return ibv_destroy_qp(qp);
}

TEST(the_queries_give_the_cards_figures)
{
	struct ibv_gid_entry entry;
	char rate[40];

	if (!on_each_card())
		return;
	assert_int_equal(rig.device.max_qp_wr, card->depth);
	assert_int_equal(rig.device.max_sge, card->sge);
	assert_int_equal(rig.device.max_qp_rd_atom, card->reads);
	assert_int_equal(rig.device.max_cqe, card->cqe);
	assert_int_equal(rig.device.max_qp, card->qps);
	assert_int_equal(rig.device.atomic_cap, card->atomics);
	assert_int_equal(rig.device.max_srq > 0, card->srqs);
	assert_int_equal(!!(rig.device.device_cap_flags & IBV_DEVICE_MEM_WINDOW), card->windows);
	assert_int_equal(rig.device.vendor_id, 0x25552);
	assert_ok(ibv_query_gid_ex(rig.context, 1, card->ipv4_gid, &entry, 0));
	assert_true(entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.raw[11] == 0xff);
	assert_ok(ibv_query_gid_ex(rig.context, 1, 0, &entry, 0));
	assert_int_equal(entry.gid.raw[0], 0xfe);
	assert_int_equal(entry.gid_type,
			 card->ipv4_gid == 3 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2);

	FILE *file = fopen("/sys/class/infiniband/urnic0/ports/1/rate", "r");

	assert_true(file && fgets(rate, sizeof(rate), file) && !fclose(file));
	assert_int_equal(strtol(rate, NULL, 10), card->gbps);
}

TEST(queues_have_the_cards_sizes)
{
	if (!on_each_card()) {
		expect_line("create_qp refused: max_send_sge is 33; Soft-RoCE allows 32$");
		return;
	}
	for (uint32_t more = 0; more <= 1; more++) {
		int err = more ? EINVAL : 0;

		assert_int_equal(
			try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 1, card->depth + more, 1, 1 }),
			err);
		assert_int_equal(
			try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, card->sge + more, 1 }), err);
		assert_int_equal(
			try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, card->sge + more }), err);
		assert_int_equal(
			try_qp(IBV_QPT_RC,
			       (struct ibv_qp_cap){ 1, 1, 1, 1, card->inline_bytes + more }),
			err);

		struct ibv_cq *cq =
			ibv_create_cq(rig.context, (int)(card->cqe + more), NULL, NULL, 0);

		assert_int_equal(cq ? cq->cqe : errno, more ? EINVAL : card->cqe);
	}
	assert_int_equal(try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ card->depth + 1, 1, 1, 1 }),
			 EINVAL);
	if (card != cards)
		assert_ok(try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ card->depth, 1, card->sge, 1 }));
}

TEST_PRINTS(
	depth_and_entries_share_a_budget, "URNIC_CARD=connectx6 URNIC_EXPLAIN=1",
	"max_send_wr is 8193; with max_send_sge 4 and max_inline_data 60, a ConnectX-6 allows 8192$")
{
	card = cards;
	assert_ok(try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 8192, 1, 4, 1, 60 }));
	assert_int_equal(try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 8193, 1, 4, 1, 60 }), EINVAL);
	assert_int_equal(try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 8192, 1, 5, 1, 60 }), EINVAL);
	assert_int_equal(try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 8192, 1, 4, 1, 61 }), EINVAL);
	assert_ok(try_qp(IBV_QPT_UD, (struct ibv_qp_cap){ 16384, 1, 4, 1, 60 }));
}

TEST(reads_have_the_cards_depth)
{
	if (!on_each_card())
		return;
	create_qp(&a);
	bring_up(a.qp, a.qp->qp_num, IBV_QPS_INIT);
	rig.attr.max_rd_atomic = rig.attr.max_dest_rd_atomic = (uint8_t)(card->reads + 1);
	assert_int_equal(move_to(a.qp, IBV_QPS_RTR), EINVAL);
	rig.attr.max_dest_rd_atomic--;
	assert_ok(move_to(a.qp, IBV_QPS_RTR));
	assert_int_equal(move_to(a.qp, IBV_QPS_RTS), EINVAL);
	rig.attr.max_rd_atomic--;
	assert_ok(move_to(a.qp, IBV_QPS_RTS));
}

static int errno_of(const void *object)
{
	return object ? 0 : errno;
}

TEST(a_feature_works_if_and_only_if_it_is_advertised)
{
	struct ibv_device_attr_ex all;

	if (!on_each_card())
		return;
	open_pair();
	assert_ok(ibv_query_device_ex(rig.context, NULL, &all));

	struct ibv_sge sge = span(&a, 0, 8);
	const struct {
		bool advertised;
		int err;
	} features[] = {
		{ card->srqs, errno_of(ibv_create_srq(
				      rig.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } })) },
		{ card->windows, errno_of(ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2)) },
		{ card->uc, try_qp(IBV_QPT_UC, (struct ibv_qp_cap){ 1, 1, 1, 1 }) },
		{ all.odp_caps.general_caps,
		  errno_of(ibv_reg_mr(rig.pd, a.buffer, 8, IBV_ACCESS_ON_DEMAND)) },
		{ all.max_dm_size,
		  errno_of(ibv_alloc_dm(rig.context, &(struct ibv_alloc_dm_attr){ 64 })) },
		{ all.completion_timestamp_mask,
		  errno_of(ibv_create_cq_ex(
			  rig.context,
			  &(struct ibv_cq_init_attr_ex){
				  8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP })) },
		{ rig.device.device_cap_flags & IBV_DEVICE_XRC,
		  errno_of(ibv_open_xrcd(
			  rig.context,
			  &(struct ibv_xrcd_init_attr){
				  IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1 })) },
		{ all.tm_caps.max_num_tags,
		  errno_of(ibv_create_cq_ex(rig.context,
					    &(struct ibv_cq_init_attr_ex){
						    8, .wc_flags = IBV_WC_EX_WITH_TM_INFO })) },
		{ all.cq_mod_caps.max_cq_period,
		  ibv_modify_cq(a.cq,
				&(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { 2, 10 } }) },
		{ all.packet_pacing_caps.supported_qpts,
		  ibv_modify_qp_rate_limit(b.qp, &(struct ibv_qp_rate_limit_attr){ 1000 }) },
	};

	for (size_t i = 0; i < COUNT(features); i++)
		assert_int_equal(features[i].err, features[i].advertised ? 0 : EOPNOTSUPP);
	assert_int_equal(post(a.qp, request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0)),
			 card->atomics ? 0 : EINVAL);
	if (card->atomics)
		done(a.cq);
	post_op(IBV_WR_RDMA_WRITE, 0, 5000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 5000);
}

TEST_PRINTS(a_message_has_the_cards_size, "URNIC_CARD=connectx6 URNIC_EXPLAIN=1",
	    "cannot have 1073741825 bytes; a ConnectX-6 allows 1073741824$")
{
	assert_int_equal(rig.port.max_msg_sz, 1 << 30);
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, (1 << 30) + 1);
	expect(a.cq, IBV_WC_LOC_LEN_ERR);
}

TEST_PRINTS(objects_have_the_cards_numbers, "URNIC_CARD=e810 URNIC_EXPLAIN=1",
	    "new QP refused: .* an E810 allows 4092$")
{
	struct ibv_qp_init_attr init = { NULL, a.cq, a.cq, NULL, { 1, 1, 1, 1 }, IBV_QPT_RC };
	int count = 0;

	while (ibv_create_qp(rig.pd, &init))
		count++;
	assert_int_equal(errno, ENOMEM);
	assert_int_equal(count, 4092);
}
