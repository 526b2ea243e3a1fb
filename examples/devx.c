/*
 * Makes a CQ and a QP by DevX commands, writes an RDMA WRITE into the send ring, rings the
 * doorbell, and reads the completion by its owner bit. The QP is connected to itself.
 *
 *   cc devx.c -o devx -lmlx5 -libverbs && urnic run --mlx5dv -- ./devx
 */
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOG_ENTRIES 6
#define ENTRIES (1 << LOG_ENTRIES)

/* A command's fields are bits. rdma-core does not install their names, so these are their places.
 */
#define SET(first, width, value) _devx_set(in, value, first, width)
#define SET64(first, value) _devx_set64(in, value, first)
#define CQC 0x80
#define QPC 0xc0
#define PATH (QPC + 0xc0)

enum {
	CREATE_CQ = 0x400,
	CREATE_QP = 0x500,
	RST2INIT = 0x502,
	INIT2RTR,
	RTR2RTS
};

/* All that the card and the program share. */
static struct shared {
	struct mlx5_cqe64 completions[ENTRIES];
	char sends[ENTRIES][MLX5_SEND_WQE_BB];
	__be32 cq_record[16], qp_record[16];
} shared __attribute__((aligned(4096)));

static uint64_t in[34], out[2];
static char text[2][32] = { "written by hand" };

static void must(bool ok, const char *step)
{
	if (!ok) {
		perror(step);
		exit(1);
	}
}

static void begin(uint16_t opcode, uint32_t number)
{
	memset(in, 0, sizeof(in));
	SET(0, 16, opcode);
	SET(0x48, 24, number);
}

static struct mlx5dv_devx_obj *create(struct ibv_context *context, uint32_t *number)
{
	struct mlx5dv_devx_obj *object =
		mlx5dv_devx_obj_create(context, in, sizeof(in), out, sizeof(out));

	must(object, "obj_create");
	*number = _devx_get(out, 0x48, 24);
	return object;
}

static void describe_cq(uint32_t umem, uint32_t uar, uint32_t eqn)
{
	begin(CREATE_CQ, 0);
	SET(CQC + 0x63, 5, LOG_ENTRIES); /* log_cq_size */
	SET(CQC + 0x68, 24, uar);	 /* uar_page */
	SET(CQC + 0xb8, 8, eqn);	 /* c_eqn */
	SET(CQC + 0x20, 32, umem);	 /* dbr_umem_id, and dbr_addr */
	SET64(CQC + 0x1c0, offsetof(struct shared, cq_record));
	SET(0x2c0, 32, umem); /* cq_umem_id */
}

static void describe_qp(uint32_t umem, uint32_t uar, uint32_t pdn, uint32_t cqn)
{
	begin(CREATE_QP, 0);
	SET(QPC + 0x13, 2, 3);		 /* pm_state: migrated */
	SET(QPC + 0x28, 24, pdn);	 /* pd */
	SET(QPC + 0x51, 4, LOG_ENTRIES); /* log_sq_size */
	SET(QPC + 0x68, 24, uar);	 /* uar_page */
	SET(QPC + 0x3e8, 24, cqn);	 /* cqn_snd */
	SET(QPC + 0x4e8, 24, cqn);	 /* cqn_rcv */
	SET(QPC + 0x565, 3, 3);		 /* rq_type: none */
	SET(QPC + 0x720, 32, umem);	 /* dbr_umem_id, and dbr_addr */
	SET64(QPC + 0x500, offsetof(struct shared, qp_record));
	SET(0x840, 32, umem); /* wq_umem_id, and wq_umem_offset */
	SET64(0x800, offsetof(struct shared, sends));
}

/* Each transition takes its own fields from these. */
static void connect_to_itself(struct ibv_context *context, struct mlx5dv_devx_obj *qp, uint32_t qpn)
{
	union ibv_gid gid;

	must(!ibv_query_gid(context, 1, 0, &gid), "query_gid");
	for (int opcode = RST2INIT; opcode <= RTR2RTS; opcode++) {
		begin(opcode, qpn);
		SET(QPC + 0x40, 3, IBV_MTU_1024); /* mtu */
		SET(QPC + 0x43, 5, 30);		  /* log_msg_max */
		SET(QPC + 0xa8, 24, qpn);	  /* remote_qpn */
		SET(QPC + 0x38d, 3, 7);		  /* retry_count */
		SET(QPC + 0x491, 1, 1);		  /* rwe: the peer may write */
		SET(PATH + 0x40, 5, 14);	  /* ack_timeout */
		SET(PATH + 0x128, 8, 1);	  /* vhca_port_num */
		memcpy((char *)in + (PATH + 0x80) / 8, &gid, sizeof(gid));
		must(!mlx5dv_devx_obj_modify(qp, in, sizeof(in), out, sizeof(out)), "obj_modify");
	}
}

static void write_text(uint32_t qpn, const struct ibv_mr *mr, const struct mlx5dv_devx_uar *uar)
{
	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_raddr_seg remote;
		struct mlx5_wqe_data_seg data;
	} entry = { .remote = { .raddr = htobe64((uintptr_t)text[1]), .rkey = htobe32(mr->rkey) } };

	mlx5dv_set_ctrl_seg(&entry.control, 0, MLX5_OPCODE_RDMA_WRITE, 0, qpn,
			    MLX5_WQE_CTRL_CQ_UPDATE, sizeof(entry) / 16, 0, 0);
	mlx5dv_set_data_seg(&entry.data, sizeof(text[0]), mr->lkey, (uintptr_t)text[0]);
	memcpy(shared.sends[0], &entry, sizeof(entry));
	/* The entry, then the record with the count of blocks, and then the doorbell itself. */
	__atomic_store_n(&shared.qp_record[MLX5_SND_DBR], htobe32(1), __ATOMIC_SEQ_CST);
	memcpy(uar->reg_addr, &entry.control, sizeof(uint64_t));
}

/* On the ring's first round, an entry is the program's once its owner bit is 0. */
static bool completes(void)
{
	while (__atomic_load_n(&shared.completions[0].op_own, __ATOMIC_ACQUIRE) &
	       MLX5_CQE_OWNER_MASK)
		;
	shared.cq_record[0] = htobe32(1);
	return mlx5dv_get_cqe_opcode(&shared.completions[0]) == MLX5_CQE_REQ;
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct mlx5dv_context_attr attr = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };
	struct ibv_context *context =
		devices && *devices ? mlx5dv_open_device(*devices, &attr) : NULL;
	struct mlx5dv_pd shown;
	uint32_t eqn, cqn, qpn;

	must(context, "mlx5dv_open_device");

	struct ibv_pd *pd = ibv_alloc_pd(context);

	must(pd && !mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { .in = pd, .out = &shown } },
				    MLX5DV_OBJ_PD),
	     "pd");

	struct ibv_mr *mr = ibv_reg_mr(pd, text, sizeof(text),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct mlx5dv_devx_umem *umem =
		mlx5dv_devx_umem_reg(context, &shared, sizeof(shared), IBV_ACCESS_LOCAL_WRITE);
	struct mlx5dv_devx_uar *uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC);

	must(mr && umem && uar && !mlx5dv_devx_query_eqn(context, 0, &eqn), "memory");
	memset(shared.completions, 0xff, sizeof(shared.completions));
	describe_cq(umem->umem_id, uar->page_id, eqn);

	struct mlx5dv_devx_obj *cq = create(context, &cqn);

	describe_qp(umem->umem_id, uar->page_id, shown.pdn, cqn);

	struct mlx5dv_devx_obj *qp = create(context, &qpn);

	connect_to_itself(context, qp, qpn);
	write_text(qpn, mr, uar);
	must(completes() && !strcmp(text[0], text[1]), "the WRITE");
	printf("QP %#x has delivered \"%s\"\n", qpn, text[1]);

	must(!mlx5dv_devx_obj_destroy(qp) && !mlx5dv_devx_obj_destroy(cq) &&
		     !mlx5dv_devx_umem_dereg(umem),
	     "destroy");
	mlx5dv_devx_free_uar(uar);
	must(!ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd) && !ibv_close_device(context), "close");
	ibv_free_device_list(devices);
	return 0;
}
