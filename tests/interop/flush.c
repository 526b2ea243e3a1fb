/*
 * `flush -s ADDRESS` offers a region that may be flushed for visibility. `flush -c ADDRESS` writes
 * to it, flushes a range and the whole of it, and then asks for persistence, which is refused.
 */
#include "verbs/flush.h"

#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define must(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define WORD 0x1122334455667788

static struct {
	uint64_t address;
	uint32_t rkey;
} offer;
static uint64_t word;

static void serve(struct rdma_cm_id *id, const struct ibv_mr *mr)
{
	struct rdma_cm_event *event;

	offer.address = (uintptr_t)&word;
	offer.rkey = mr->rkey;
	must(!rdma_accept(id, &(struct rdma_conn_param){ &offer, sizeof(offer), 1, 1 }));
	must(!rdma_get_cm_event(id->channel, &event) && word == WORD);
	puts("written");
}

static void flush(struct rdma_cm_id *id, uint8_t type, uint8_t level, enum ibv_wc_status expected)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(id->qp);
	struct ibv_wc wc;

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	wr_flush(qp, offer.rkey, offer.address, sizeof(word), type, level);
	must(!ibv_wr_complete(qp) && rdma_get_send_comp(id, &wc) == 1);
	if (wc.status != expected)
		errx(1, "a flush of type %u and level %u gave '%s'", type, level,
		     ibv_wc_status_str(wc.status));
}

static void call(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	word = WORD;
	must(!rdma_connect(id, NULL));
	memcpy(&offer, id->event->param.conn.private_data, sizeof(offer));
	must(!rdma_post_write(id, NULL, &word, sizeof(word), mr, 0, offer.address, offer.rkey));
	flush(id, GLOBAL, RANGE, IBV_WC_SUCCESS);
	flush(id, GLOBAL, WHOLE_REGION, IBV_WC_SUCCESS);
	flush(id, PERSISTENT, RANGE, IBV_WC_REM_ACCESS_ERR);
	puts("flushed");
}

int main(int argc, char **argv)
{
	must(argc == 3);

	int server = argv[1][1] == 's';
	struct rdma_addrinfo *found,
		hints = { .ai_flags = server ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr_ex init = { .cap = { 4, 4, 1, 1, 0 },
					    .qp_type = IBV_QPT_RC,
					    .comp_mask =
						    server ? 0 : IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .send_ops_flags = WITH_FLUSH };
	struct rdma_cm_id *id;

	must(!rdma_getaddrinfo(argv[2], "7601", &hints, &found) &&
	     !rdma_create_ep(&id, found, NULL, NULL));
	if (server)
		must(!rdma_listen(id, 1) && !rdma_get_request(id, &id));
	must(!rdma_create_qp_ex(id, &init));

	struct ibv_mr *mr =
		ibv_reg_mr(id->pd, &word, sizeof(word),
			   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | ACCESS_GLOBAL);

	must(mr);
	if (server)
		serve(id, mr);
	else
		call(id, mr);
	return 0;
}
