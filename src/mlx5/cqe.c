/* Translates completions, and gives errors the card's syndromes. */
#include "mlx5/cqe.h"

#include "mlx5/rings.h"

#define OPCODE_SHIFT 4
#define SOLICITED_BIT (1 << 1)
#define GRH_IN_BUFFER (1U << 28)
#define SL_SHIFT 24
/* With REMOTE_ABORTED, UCX takes this to mean that only the receive is lost. */
#define VENDOR_SYNDROME_ABORTED 0x99

static uint8_t syndrome_of(enum ibv_wc_status status)
{
	static const uint8_t syndromes[] = {
		[IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
		[IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
		[IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
		[IBV_WC_MW_BIND_ERR] = MLX5_CQE_SYNDROME_MW_BIND_ERR,
		[IBV_WC_BAD_RESP_ERR] = MLX5_CQE_SYNDROME_BAD_RESP_ERR,
		[IBV_WC_LOC_ACCESS_ERR] = MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
		[IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
		[IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
		[IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
		[IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
		[IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
		[IBV_WC_REM_ABORT_ERR] = MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR,
	};

	return status < sizeof(syndromes) && syndromes[status] ? syndromes[status]
							       : MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

/* For a QP that has no ring. */
static uint8_t opcode_of_completion(const struct ibv_wc *wc)
{
	bool imm = wc->wc_flags & IBV_WC_WITH_IMM;

	switch (wc->opcode) {
	case IBV_WC_SEND:
		return imm ? MLX5_OPCODE_SEND_IMM : MLX5_OPCODE_SEND;
	case IBV_WC_RDMA_WRITE:
		return imm ? MLX5_OPCODE_RDMA_WRITE_IMM : MLX5_OPCODE_RDMA_WRITE;
	case IBV_WC_RDMA_READ:
		return MLX5_OPCODE_RDMA_READ;
	case IBV_WC_COMP_SWAP:
		return MLX5_OPCODE_ATOMIC_CS;
	case IBV_WC_FETCH_ADD:
		return MLX5_OPCODE_ATOMIC_FA;
	case IBV_WC_TSO:
		return MLX5_OPCODE_TSO;
	default:
		return MLX5_OPCODE_UMR;
	}
}

/* These two return the completion's opcode. */
static uint8_t describe_send(struct qp_object *qp, const struct cqe *cqe, struct mlx5_cqe64 *entry)
{
	struct ring_qp *ring = ring_of_qp(qp);
	struct sent sent = { .counter = (uint16_t)(cqe->position - 1),
			     .opcode = opcode_of_completion(&cqe->wc) };

	if (ring) {
		sent = *sent_at(ring, cqe->position - 1);
		entry->srqn_uidx = htobe32(ring->user_index);
	}
	entry->wqe_counter = htobe16(sent.counter);
	entry->sop_drop_qpn = htobe32((uint32_t)sent.opcode << 24 | cqe->wc.qp_num);
	return cqe->wc.status ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ;
}

/* `qp` is NULL for an SRQ's own completion. */
static uint8_t describe_receive(const struct qp_object *qp, const struct cqe *cqe,
				struct mlx5_cqe64 *entry)
{
	const struct ring_qp *ring = qp ? ring_of_qp(qp) : NULL;
	const struct ibv_wc *wc = &cqe->wc;

	entry->srqn_uidx = htobe32(ring ? ring->user_index : 0);
	entry->wqe_counter = htobe16((uint16_t)(qp && !qp->srq ? cqe->position - 1 : wc->wr_id));
	entry->sop_drop_qpn = htobe32(wc->qp_num);
	if (wc->status)
		return MLX5_CQE_RESP_ERR;
	entry->slid = htobe16(wc->slid);
	entry->ml_path = wc->dlid_path_bits;
	entry->flags_rqpn = htobe32((wc->wc_flags & IBV_WC_GRH ? GRH_IN_BUFFER : 0) |
				    (uint32_t)wc->sl << SL_SHIFT | wc->src_qp);
	if (wc->wc_flags & IBV_WC_WITH_INV) {
		entry->imm_inval_pkey = htobe32(wc->invalidated_rkey);
		return MLX5_CQE_RESP_SEND_INV;
	}
	if (!(wc->wc_flags & IBV_WC_WITH_IMM))
		return MLX5_CQE_RESP_SEND;
	entry->imm_inval_pkey = wc->imm_data;
	return wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? MLX5_CQE_RESP_WR_IMM
						       : MLX5_CQE_RESP_SEND_IMM;
}

void cqe_translate(const struct cqe *cqe, struct mlx5_cqe64 *entry)
{
	struct work_queue *queue = wq_by_number(cqe->queue);
	uint8_t opcode;

	memset(entry, 0, sizeof(*entry));
	if (queue->role == QUEUE_SENDS)
		opcode =
			describe_send(container_of(queue, struct qp_object, engine.sq), cqe, entry);
	else if (queue->role == QUEUE_RECEIVES)
		opcode = describe_receive(container_of(queue, struct qp_object, engine.rq), cqe,
					  entry);
	else
		opcode = describe_receive(NULL, cqe, entry);
	entry->op_own = (uint8_t)(opcode << OPCODE_SHIFT | (cqe->solicited ? SOLICITED_BIT : 0));
	if (cqe->wc.status) {
		uint8_t *bytes = (uint8_t *)entry;

		bytes[offsetof(struct mlx5_err_cqe, syndrome)] = syndrome_of(cqe->wc.status);
		bytes[offsetof(struct mlx5_err_cqe, vendor_err_synd)] =
			cqe->wc.status == IBV_WC_REM_ABORT_ERR ? VENDOR_SYNDROME_ABORTED : 0;
	} else {
		entry->byte_cnt = htobe32(cqe->wc.byte_len);
		entry->timestamp = htobe64(device_ticks(sys_now()));
	}
}

struct ibv_wc cqe_summarise(const struct mlx5_cqe64 *entry)
{
	uint8_t opcode = entry->op_own >> OPCODE_SHIFT;
	uint8_t syndrome = ((const uint8_t *)entry)[offsetof(struct mlx5_err_cqe, syndrome)];
	struct ibv_wc wc = { .wr_id = be16toh(entry->wqe_counter),
			     .opcode = opcode == MLX5_CQE_REQ ? IBV_WC_SEND : IBV_WC_RECV,
			     .qp_num = be32toh(entry->sop_drop_qpn) & NUMBER_MASK };

	if (opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR)
		for (wc.status = IBV_WC_LOC_LEN_ERR;
		     wc.status < IBV_WC_GENERAL_ERR && syndrome_of(wc.status) != syndrome;)
			wc.status++;
	return wc;
}
