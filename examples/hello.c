/*
 * Sends one message between two processes, through the connection manager. It is plain librdmacm,
 * and knows nothing of urnic.
 *
 *   cc hello.c -o hello -lrdmacm -libverbs
 *   urnic run -- ./hello &
 *   urnic run -- ./hello 127.0.0.1
 */
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char message[64];

static void must(bool ok, const char *step)
{
	if (!ok) {
		perror(step);
		exit(1);
	}
}

/* An endpoint is an id with an RC QP, which a listener passes on to each connection. */
static struct rdma_cm_id *make_endpoint(const char *server)
{
	struct rdma_addrinfo hints = { .ai_flags = server ? 0 : RAI_PASSIVE,
				       .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr qp = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;

	must(!rdma_getaddrinfo(server ? server : "0.0.0.0", "7471", &hints, &address),
	     "rdma_getaddrinfo");
	must(!rdma_create_ep(&id, address, NULL, &qp), "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *id = make_endpoint(argc > 1 ? argv[1] : NULL), *listener = NULL;
	struct ibv_wc wc;

	if (argc == 1) {
		listener = id;
		must(!rdma_listen(listener, 1) && !rdma_get_request(listener, &id),
		     "rdma_get_request");
	}

	/* The device touches only memory that is registered. */
	struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof(message));

	must(mr, "rdma_reg_msgs");
	if (listener) {
		/* The receive must be there before the peer can send. */
		must(!rdma_post_recv(id, NULL, message, sizeof(message), mr), "rdma_post_recv");
		must(!rdma_accept(id, NULL) && rdma_get_recv_comp(id, &wc) == 1, "rdma_accept");
	} else {
		strcpy(message, "hello over RDMA");
		must(!rdma_connect(id, NULL), "rdma_connect");
		must(!rdma_post_send(id, NULL, message, sizeof(message), mr, 0), "rdma_post_send");
		/* Until its completion, the buffer is the device's. */
		must(rdma_get_send_comp(id, &wc) == 1, "rdma_get_send_comp");
	}
	printf("%s \"%s\": %s\n", listener ? "received" : "sent", message,
	       ibv_wc_status_str(wc.status));

	rdma_disconnect(id);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	if (listener)
		rdma_destroy_ep(listener);
	return wc.status != IBV_WC_SUCCESS;
}
