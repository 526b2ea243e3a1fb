/*
 * What no stock program does: `invalidate -s ADDRESS` binds a window, and `invalidate -c ADDRESS`
 * writes through it and sends its key with invalidate. With -m the client tries a masked atomic
 * last.
 */
#include <dlfcn.h>
#include <infiniband/urnicdv.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define must(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

static struct {
	uint64_t address, word, text;
	uint32_t window_key, region_key;
} shared;

static struct ibv_wc run(struct rdma_cm_id *id, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	must(!ibv_post_send(id->qp, &wr, &bad) && rdma_get_send_comp(id, &wc) == 1);
	if (wc.status) {
		fprintf(stderr, "opcode %d: %s\n", wr.opcode, ibv_wc_status_str(wc.status));
		exit(1);
	}
	return wc;
}

static void serve(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	struct ibv_mw *mw = ibv_alloc_mw(id->pd, IBV_MW_TYPE_2);
	struct ibv_sge sge = { (uintptr_t)&shared, sizeof(shared), mr->lkey };
	struct rdma_cm_event *event;
	struct ibv_wc wc;

	must(mw && !rdma_accept(id, NULL));
	shared.address = (uintptr_t)&shared.word;
	shared.window_key = ibv_inc_rkey(mw->rkey);
	shared.region_key = mr->rkey;
	run(id, (struct ibv_send_wr){
			.opcode = IBV_WR_BIND_MW,
			.bind_mw = { mw, shared.window_key, { mr, shared.address, 16, RIGHTS } } });
	run(id, (struct ibv_send_wr){ .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND });
	/* Soft-RoCE gives the key, but under the kernel's flag and not IBV_WC_WITH_INV. */
	must(rdma_get_recv_comp(id, &wc) == 1 && !wc.status);
	must(wc.invalidated_rkey == shared.window_key && shared.text == 0x1122334455667788);
	/* Lets the client go on. It may now break the QP, so this one's status is not read. */
	must(!rdma_post_sendv(id, NULL, NULL, 0, 0));
	must(!rdma_get_cm_event(id->channel, &event) && !shared.word);
	puts("invalidated");
}

static void try_masked(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	__typeof__(urnicdv_wr_masked_fetch_add) *masked_add =
		dlsym(RTLD_DEFAULT, "urnicdv_wr_masked_fetch_add");
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(id->qp);
	struct ibv_wc wc;

	ibv_wr_start(qp);
	masked_add(qp, shared.region_key, shared.address, 1, 0);
	ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)&shared.word, 8);
	must(!ibv_wr_complete(qp) && rdma_get_send_comp(id, &wc) == 1);
	printf("masked: %s\n", ibv_wc_status_str(wc.status));
}

static void call(struct rdma_cm_id *id, struct ibv_mr *mr, bool masked)
{
	struct ibv_sge sge = { (uintptr_t)&shared.text, 8, mr->lkey };
	struct ibv_wc wc;

	must(!rdma_connect(id, NULL) && rdma_get_recv_comp(id, &wc) == 1 && !wc.status);
	must(!rdma_post_recvv(id, NULL, NULL, 0));
	shared.text = 0x1122334455667788;
	run(id, (struct ibv_send_wr){ .sg_list = &sge,
				      .num_sge = 1,
				      .opcode = IBV_WR_RDMA_WRITE,
				      .wr.rdma = { shared.address + 8, shared.window_key } });
	run(id, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_INV,
				      .invalidate_rkey = shared.window_key });
	/* An error before the server has seen its SEND complete could flush that SEND. */
	must(rdma_get_recv_comp(id, &wc) == 1 && !wc.status);
	if (masked)
		try_masked(id, mr);
	puts("sent");
}

int main(int argc, char **argv)
{
	must(argc == 3);

	bool server = argv[1][1] == 's';
	struct rdma_addrinfo *found,
		hints = { .ai_flags = server ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr_ex init = { .cap = { 4, 4, 1, 1, 0 },
					    .qp_type = IBV_QPT_RC,
					    .sq_sig_all = 1,
					    .comp_mask = argv[1][1] == 'm'
								 ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
								 : 0,
					    .send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD };
	struct rdma_cm_id *id;

	must(!rdma_getaddrinfo(argv[2], "7600", &hints, &found) &&
	     !rdma_create_ep(&id, found, NULL, NULL));
	if (server)
		must(!rdma_listen(id, 1) && !rdma_get_request(id, &id));
	must(!rdma_create_qp_ex(id, &init));

	struct ibv_mr *mr = ibv_reg_mr(id->pd, &shared, sizeof(shared),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | RIGHTS);

	must(mr && !rdma_post_recv(id, NULL, &shared, sizeof(shared), mr));
	if (server)
		serve(id, mr);
	else
		call(id, mr, argv[1][1] == 'm');
	return 0;
}
