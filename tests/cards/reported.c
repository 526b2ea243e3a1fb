/* Failures that users of real cards have reported. Each program works by default, and fails with
 * that card. */
#include <limits.h>
#include <stdio.h>

#include "verbs/rerun.h"

static void run_with_and_without(const char *setting, bool (*works)(void), const char *reason)
{
	if (rerun_with("")) {
		assert_int_equal(works(), !getenv("URNIC_CARD"));
		return;
	}
	rerun_with(setting);
	expect_line(reason);
}

#define REPORTED(name, card, reason)                                                            \
	static bool works_##name(void);                                                         \
	TEST(name)                                                                              \
	{                                                                                       \
		run_with_and_without("URNIC_EXPLAIN=1 URNIC_CARD=" card, works_##name, reason); \
	}                                                                                       \
	static bool works_##name(void)

static struct ibv_qp *qp_with(struct ibv_qp_cap cap)
{
	return ibv_create_qp(rig.pd,
			     &(struct ibv_qp_init_attr){ NULL, a.cq, a.cq, NULL, cap, IBV_QPT_RC });
}

/* https://github.com/ggml-org/llama.cpp/issues/22111 */
REPORTED(inline_data_on_an_e810, "e810", "max_inline_data is 256; an E810 allows 101$")
{
	return qp_with((struct ibv_qp_cap){ 4, 16, 1, 1, 256 });
}

/* https://github.com/deepseek-ai/3FS/issues/192, for this and the next */
REPORTED(scatter_entries_on_an_e810, "e810", "max_send_sge is 16; an E810 allows 6$")
{
	return qp_with((struct ibv_qp_cap){ 128, 128, 16, 1 });
}

REPORTED(read_depth_on_an_e810, "e810", "max_dest_rd_atomic is 16; an E810 allows 8$")
{
	struct ibv_qp *qp = qp_with((struct ibv_qp_cap){ 1, 1, 1, 1 });

	bring_up(qp, qp->qp_num, IBV_QPS_INIT);
	rig.attr.max_dest_rd_atomic = 16;
	return !move_to(qp, IBV_QPS_RTR);
}

/* https://github.com/uccl-project/uccl/issues/250 */
REPORTED(deep_queues_on_a_broadcom, "bnxt",
	 "max_send_wr is 8192; a Broadcom NetXtreme allows 4351$")
{
	return qp_with((struct ibv_qp_cap){ 8192, 8192, 1, 1 });
}

/* https://github.com/openucx/ucx/issues/5148 */
REPORTED(scatter_entries_on_a_qlogic, "qedr", "max_send_sge is 5; a QLogic FastLinQ allows 4$")
{
	return qp_with((struct ibv_qp_cap){ 256, 256, 5, 1, 64 });
}

/* https://github.com/jcxue/RDMA-Tutorial/issues/6 */
REPORTED(every_maximum_at_once_on_a_connectx, "connectx6",
	 "max_send_wr is 32768; with .* a ConnectX-6 allows [0-9]+$")
{
	return qp_with((struct ibv_qp_cap){ rig.device.max_qp_wr, rig.device.max_qp_wr,
					    rig.device.max_sge, rig.device.max_sge });
}

/* https://github.com/NVIDIA/nccl/issues/769 */
REPORTED(gid_index_0_on_a_connectx, "connectx6", "GID 0 is fe80:.*, of another IP version than")
{
	memcpy(rig.attr.ah_attr.grh.dgid.raw, (uint8_t[16]){ [10] = 0xff, 0xff, 127, 0, 0, 1 }, 16);
	rig.attr.ah_attr.grh.sgid_index = 0;
	return ibv_create_ah(rig.pd, &rig.attr.ah_attr);
}
