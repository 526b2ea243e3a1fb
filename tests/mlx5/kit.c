#include "kit.h"

#include <time.h>

#define PATIENCE 60 /* seconds */

struct rings rings_of(const struct end *end)
{
	struct rings rings = { .qpn = end->qp->qp_num };
	struct mlx5dv_obj objects = { .qp = { .in = end->qp, .out = &rings.qp },
				      .cq = { .in = end->cq, .out = &rings.cq } };

	assert_ok(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	return rings;
}

struct mlx5_wqe_ctrl_seg *control_of(struct draft *draft)
{
	return (void *)draft->bytes;
}

struct draft begin_entry(const struct rings *rings, uint8_t opcode, uint8_t flags)
{
	struct draft draft = { .length = sizeof(struct mlx5_wqe_ctrl_seg) };

	mlx5dv_set_ctrl_seg(control_of(&draft), rings->sent, opcode, 0, rings->qpn, flags, 0, 0, 0);
	return draft;
}

void add_bytes(struct draft *draft, const void *bytes, size_t length)
{
	memcpy(draft->bytes + draft->length, bytes, length);
	draft->length = (draft->length + length + 15) / 16 * 16;
}

void add_remote(struct draft *draft, const struct end *end, size_t offset)
{
	struct mlx5_wqe_raddr_seg remote = { .raddr = htobe64((uintptr_t)end->buffer + offset),
					     .rkey = htobe32(end->mr->rkey) };

	add_bytes(draft, &remote, sizeof(remote));
}

void add_data(struct draft *draft, struct ibv_sge sge)
{
	struct mlx5_wqe_data_seg data;

	mlx5dv_set_data_seg(&data, sge.length, sge.lkey, sge.addr);
	add_bytes(draft, &data, sizeof(data));
}

void add_inline(struct draft *draft, const void *bytes, uint32_t length)
{
	uint32_t count = htobe32(length | MLX5_INLINE_SEG);

	memcpy(draft->bytes + draft->length, &count, sizeof(count));
	draft->length += sizeof(count);
	add_bytes(draft, bytes, length);
}

void add_vector(struct draft *draft, struct ibv_ah *ah, uint32_t qpn, uint64_t key)
{
	struct mlx5dv_ah shown;

	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){ .ah = { .in = ah, .out = &shown } },
				  MLX5DV_OBJ_AH));

	struct mlx5_wqe_av vector = *shown.av;
	bool compact = rig.port.link_layer == IBV_LINK_LAYER_INFINIBAND && !vector.grh_gid_fl;

	vector.key.dc_key = htobe64(key);
	vector.dqp_dct = htobe32(qpn | (compact ? 0 : MLX5_EXTENDED_UD_AV));
	add_bytes(draft, &vector, compact ? 16 : sizeof(vector));
}

uint16_t put_entry(struct rings *rings, struct draft *draft)
{
	uint16_t counter = rings->sent;

	control_of(draft)->qpn_ds |= htobe32((uint32_t)draft->length / 16);
	for (size_t at = 0; at < draft->length || !at; at += MLX5_SEND_WQE_BB, rings->sent++)
		memcpy((char *)rings->qp.sq.buf +
			       (size_t)(rings->sent % rings->qp.sq.wqe_cnt) * MLX5_SEND_WQE_BB,
		       draft->bytes + at, MLX5_SEND_WQE_BB);
	return counter;
}

void ring_doorbell(struct rings *rings)
{
	__atomic_store_n(&rings->qp.dbrec[MLX5_SND_DBR], htobe32(rings->sent), __ATOMIC_RELEASE);
	memset(rings->qp.bf.reg, 0xff, sizeof(uint64_t));
}

uint16_t send_entry(struct rings *rings, struct draft *draft)
{
	uint16_t counter = put_entry(rings, draft);

	ring_doorbell(rings);
	return counter;
}

struct draft simple_entry(const struct rings *rings, uint8_t opcode, size_t offset, uint32_t length)
{
	struct draft draft = begin_entry(rings, opcode, SIGNAL);

	if (opcode != MLX5_OPCODE_SEND && opcode != MLX5_OPCODE_SEND_IMM)
		add_remote(&draft, &b, offset);
	add_data(&draft, span(&a, offset, length));
	return draft;
}

void put_receive(struct rings *rings, struct ibv_sge sge)
{
	struct mlx5_wqe_data_seg *list =
		(void *)((char *)rings->qp.rq.buf +
			 (size_t)(rings->received++ % rings->qp.rq.wqe_cnt) * rings->qp.rq.stride);

	mlx5dv_set_data_seg(list, sge.length, sge.lkey, sge.addr);
	if (rings->qp.rq.stride > sizeof(*list))
		mlx5dv_set_data_seg(list + 1, 0, MLX5_INVALID_LKEY, 0);
	__atomic_store_n(&rings->qp.dbrec[MLX5_RCV_DBR], htobe32(rings->received),
			 __ATOMIC_RELEASE);
}

struct mlx5_cqe64 *peek_cqe(const struct rings *rings)
{
	const struct mlx5dv_cq *cq = &rings->cq;
	struct mlx5_cqe64 *cqe =
		(struct mlx5_cqe64 *)((char *)cq->buf +
				      (size_t)(rings->consumed % cq->cqe_cnt + 1) * cq->cqe_size) -
		1;
	uint8_t last = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);

	return last >> 4 != MLX5_CQE_INVALID && (last & 1) == !!(rings->consumed & cq->cqe_cnt)
		       ? cqe
		       : NULL;
}

struct mlx5_cqe64 *await_cqe(const struct rings *rings)
{
	double deadline = seconds() + PATIENCE;

	/* Naps leave the core to urnic's threads, however many tests run at once. */
	while (!peek_cqe(rings) && seconds() < deadline)
		nanosleep(&(struct timespec){ .tv_nsec = 10000 }, NULL);
	assert_non_null(peek_cqe(rings));
	return peek_cqe(rings);
}

struct mlx5_cqe64 expect_cqe(struct rings *rings, uint8_t opcode, uint16_t counter)
{
	struct mlx5_cqe64 cqe = *await_cqe(rings);

	__atomic_store_n(&rings->cq.dbrec[0], htobe32(++rings->consumed & 0xffffff),
			 __ATOMIC_RELEASE);
	assert_int_equal(mlx5dv_get_cqe_opcode(&cqe), opcode);
	assert_int_equal(be16toh(cqe.wqe_counter), counter);
	assert_int_equal(be32toh(cqe.sop_drop_qpn) & 0xffffff, rings->qpn);
	return cqe;
}

void expect_syndrome(struct rings *rings, uint8_t opcode, uint16_t counter, uint8_t syndrome)
{
	struct mlx5_cqe64 cqe = expect_cqe(rings, opcode, counter);

	assert_int_equal(((uint8_t *)&cqe)[offsetof(struct mlx5_err_cqe, syndrome)], syndrome);
}

void arm_cq(struct rings *rings, bool solicited_only)
{
	uint32_t request = (rings->arms++ & 3) << 28 |
			   (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : 0) |
			   (rings->consumed & 0xffffff);
	uint64_t doorbell = htobe64((uint64_t)request << 32 | rings->cq.cqn);

	__atomic_store_n(&rings->cq.dbrec[1], htobe32(request), __ATOMIC_RELEASE);
	memcpy((char *)rings->cq.cq_uar + MLX5_CQ_DOORBELL, &doorbell, sizeof(doorbell));
}
