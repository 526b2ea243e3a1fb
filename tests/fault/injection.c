/* What --fault does to a program's packets and verbs. */
#include <sys/wait.h>

#include "verbs/rerun.h"

#define FAULT(rules) "URNIC_EXPLAIN=1 URNIC_FAULT=" rules ",seed=1"

static int send_number(uint32_t qpn, uint32_t number)
{
	return post(a.qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_IMM,
						.imm_data = number,
						.wr.ud = { make_ah(), qpn, QKEY } });
}

/* Sends numbered datagrams. Returns their order of arrival, as decimal digits. */
static long arrival_order(int sent, int expected)
{
	long order = 0;

	rig.init.qp_type = IBV_QPT_UD;
	open_pair();

	struct ibv_send_wr chain[9], *bad;
	struct ibv_ah *ah = make_ah();

	for (int i = 0; i < 9; i++) {
		chain[i] = (struct ibv_send_wr){ .next = i + 1 < sent ? &chain[i + 1] : NULL,
						 .opcode = IBV_WR_SEND_WITH_IMM,
						 .imm_data = (uint32_t)i + 1,
						 .wr.ud = { ah, b.qp->qp_num, QKEY } };
		assert_ok(post_recv(b.qp, 1, span(&b, 0, 100)));
	}
	assert_ok(ibv_post_send(a.qp, chain, &bad));
	while (expected--)
		order = order * 10 + done(b.cq).imm_data;
	assert_true(stays_empty(b.cq));
	return order;
}

TEST(each_action_strikes_the_packet_that_it_names)
{
	if (rerun_with(
		    FAULT("loss=2nd,reorder=3rd,duplicate=5th@send,corrupt=6th,delay=20ms:7th"))) {
		unsigned long before = read_counter("hw_counters/rx_icrc_errors");
		double began = seconds();

		assert_int_equal(arrival_order(8, 7), 1435587);
		assert_true(seconds() - began >= 0.02 &&
			    read_counter("hw_counters/rx_icrc_errors") == before + 1);
	}
}

TEST(a_lost_ack_brings_a_retry_and_the_atomic_still_applies_once)
{
	if (!rerun_with(FAULT("loss=3rd@ack,loss=1st@atomic-response"))) {
		expect_line("RC ACK with PSN 0x4f for QP .*: fault: lost");
		return;
	}

	unsigned long before = read_counter("hw_counters/duplicate_request");
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 4096);

	open_pair();
	for (int i = 0; i < 3; i++) {
		post_op(IBV_WR_RDMA_WRITE, 0, 8);
		done(a.cq);
	}
	add.wr.atomic.compare_add = 5;
	assert_ok(post(a.qp, add));
	done(a.cq);
	assert_int_equal(*(uint64_t *)(b.buffer + 4096), 5);
	assert_true(read_counter("hw_counters/duplicate_request") >= before + 2);
}

TEST(data_is_intact_under_every_fault_at_once)
{
	if (!rerun_with(
		    "URNIC_FAULT=loss=5%,reorder=5%,duplicate=5%,corrupt=2%,delay=300us:5%,seed=3"))
		return;
	rig.attr.timeout = 12;
	open_pair();
	for (unsigned int round = 0; round < 6; round++) {
		fill(round % 2 ? b.buffer : a.buffer, BUFFER_SIZE, round);
		post_op(round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 0, BUFFER_SIZE / 4);
		done(a.cq);
		assert_memory_equal(a.buffer, b.buffer, BUFFER_SIZE / 4);
	}
}

TEST(a_long_delay_pushes_back_and_loses_nothing)
{
	if (!rerun_with("URNIC_FAULT=delay=10ms,seed=1"))
		return;
	rig.init.qp_type = IBV_QPT_UC;
	rig.attr.path_mtu = IBV_MTU_256;
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 300000)));
	post_op(IBV_WR_SEND, 0, 300000);
	done(b.cq);
	assert_memory_equal(a.buffer, b.buffer, 300000);
}

/* The message is several rings long, so the link is often full when a fault strikes. */
TEST(reordering_and_duplication_lose_nothing)
{
	if (!rerun_with("URNIC_FAULT=reorder=50%,duplicate=100%,seed=1"))
		return;

	unsigned long before = read_counter("counters/port_rcv_packets");

	rig.init.qp_type = IBV_QPT_UC;
	rig.attr.path_mtu = IBV_MTU_256;
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 256000);
	done(a.cq);
	for (double began = seconds(); read_counter("counters/port_rcv_packets") != before + 2000;)
		assert_true(seconds() - began < 20);
}

TEST(a_delayed_packet_does_not_leave_through_a_port_that_is_down)
{
	if (!rerun_with("URNIC_FAULT=delay=3s,seed=1"))
		return;

	unsigned long before = read_counter("counters/port_xmit_discards");

	rig.init.qp_type = IBV_QPT_UC;
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_ok(urnic("fault port-down"));
	for (double began = seconds();
	     read_counter("counters/port_xmit_discards") == before && seconds() - began < 20;)
		usleep(20000);
	assert_ok(urnic("fault port-up"));
	assert_int_equal(read_counter("counters/port_xmit_discards"), before + 1);
}

TEST(a_delayed_packet_leaves_when_its_sender_exits)
{
	if (!rerun_with("URNIC_FAULT=delay=60s,seed=1"))
		return;
	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 100)));

	uint32_t receiver = b.qp->qp_num;
	pid_t pid = fork();

	if (!pid) {
		create_qp(&a);
		bring_up(a.qp, 0, IBV_QPS_RTS);
		exit(send_number(receiver, 7));
	}
	assert_int_equal(waitpid(pid, NULL, 0), pid);
	assert_int_equal(done(b.cq).imm_data, 7);
}

TEST(a_corrupted_datagram_reaches_no_member_of_its_group)
{
	if (!rerun_with("URNIC_NETDEV=lo URNIC_FAULT=corrupt=1st,seed=1"))
		return;

	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 7, 7, 7 } };

	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
	assert_ok(ibv_attach_mcast(b.qp, &group, 0) | post_recv(b.qp, 1, span(&b, 0, 100)) |
		  post_recv(b.qp, 1, span(&b, 0, 100)));
	rig.attr.ah_attr.grh.dgid = group;
	assert_ok(send_number(0xffffff, 1));
	assert_ok(send_number(0xffffff, 2));
	assert_int_equal(done(b.cq).imm_data, 2);
	assert_true(stays_empty(b.cq));
}

TEST(a_chosen_call_of_a_verb_fails_with_the_chosen_errno)
{
	struct ibv_wc wc;

	if (!rerun_with(FAULT(
		    "fail=ENOMEM:3rd@reg_mr,fail=EAGAIN:1st@post_send,fail=EIO:1st@poll_cq,fail=EPERM@create_ah,fail=EBUSY:1st@post_recv,fail=ENOSPC:1st@destroy_qp"))) {
		expect_line("^urnic: reg_mr fails with ENOMEM, as --fault asks$");
		return;
	}
	open_pair();
	assert_fails(ibv_reg_mr(rig.pd, a.buffer, 1, 0), ENOMEM);
	assert_non_null(ibv_reg_mr(rig.pd, a.buffer, 1, 0));
	assert_fails(ibv_create_ah(rig.pd, &rig.attr.ah_attr), EPERM);
	assert_int_equal(post_recv(b.qp, 1, span(&b, 0, 8)), EBUSY);
	assert_int_equal(post(a.qp, request(IBV_WR_RDMA_WRITE, NULL, 0)), EAGAIN);
	assert_int_equal(ibv_destroy_qp(a.qp), ENOSPC);
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_int_equal(ibv_poll_cq(a.cq, 1, &wc), -EIO);
	done(a.cq);
	assert_true(stays_empty(a.cq));
}

TEST(a_run_without_a_seed_prints_the_one_that_it_drew)
{
	assert_ok(urnic("run --fault loss=1%% -- printenv URNIC_FAULT"));
	expect_line("^urnic: --fault drew seed=[0-9]+; add that");
	assert_int_equal(strtoul(strstr(printed, "drew seed=") + 10, NULL, 10),
			 strtoul(strstr(printed, "1%,seed=") + 8, NULL, 10));
	assert_int_equal(urnic("run --fault loss=1%%,dupe=2%% true"), 2);
	expect_line("cannot have 'dupe=2%': give loss");
}
