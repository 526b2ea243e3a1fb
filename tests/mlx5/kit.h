/* Writes send entries and reads completion entries as programs do, with nothing but mlx5dv.h. */
#pragma once
#include <infiniband/mlx5dv.h>

#include "verbs/rerun.h"

#define SIGNAL MLX5_WQE_CTRL_CQ_UPDATE
#define OPCODE_WAIT 0x0f
#define OPCODE_DUMP 0x23

/* A QP's rings and its CQ's, with the program's own counters. */
struct rings {
	uint32_t qpn;
	struct mlx5dv_qp qp;
	struct mlx5dv_cq cq;
	uint16_t sent, received; /* blocks and receives that have been written */
	uint32_t consumed, arms;
};

/* An entry before it goes into a ring. */
struct draft {
	uint8_t bytes[1024] __attribute__((aligned(16)));
	size_t length;
};

struct rings rings_of(const struct end *end);

struct draft begin_entry(const struct rings *rings, uint8_t opcode, uint8_t flags);
struct mlx5_wqe_ctrl_seg *control_of(struct draft *draft);
/* Pads it to whole segments. */
void add_bytes(struct draft *draft, const void *bytes, size_t length);
void add_remote(struct draft *draft, const struct end *end, size_t offset);
void add_data(struct draft *draft, struct ibv_sge sge);
void add_inline(struct draft *draft, const void *bytes, uint32_t length);
/* `key` is a Q_Key in the upper half, or a DC target's access key. */
void add_vector(struct draft *draft, struct ibv_ah *ah, uint32_t qpn, uint64_t key);
/* Gives it its size, and copies it into the ring. Returns its counter. */
uint16_t put_entry(struct rings *rings, struct draft *draft);
void ring_doorbell(struct rings *rings);
/* Both of those. */
uint16_t send_entry(struct rings *rings, struct draft *draft);
/* A WRITE, a READ or a SEND of a's bytes at `offset`, to or from the same place at b. */
struct draft simple_entry(const struct rings *rings, uint8_t opcode, size_t offset,
			  uint32_t length);
void put_receive(struct rings *rings, struct ibv_sge sge);

/* NULL if the card still owns the next one. */
struct mlx5_cqe64 *peek_cqe(const struct rings *rings);
struct mlx5_cqe64 *await_cqe(const struct rings *rings);
/* Waits for the next one, which must have this opcode and this counter, and consumes it. */
struct mlx5_cqe64 expect_cqe(struct rings *rings, uint8_t opcode, uint16_t counter);
void expect_syndrome(struct rings *rings, uint8_t opcode, uint16_t counter, uint8_t syndrome);
void arm_cq(struct rings *rings, bool solicited_only);
