/*
 * A correct program, for valgrind. It sends bytes that it has never written, as a card allows, and
 * frees all but what librdmacm keeps. `tidy ADDRESS` connects to itself there.
 */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define must(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define SIZE 100000

static struct rdma_event_channel *channel;

static struct rdma_cm_id *take(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	must(!rdma_get_cm_event(channel, &event) && event->event == type);

	struct rdma_cm_id *id = event->id;

	rdma_ack_cm_event(event);
	return id;
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 64 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };

	must(!rdma_create_qp(id, NULL, &attr));
}

static void await_send(struct rdma_cm_id *id)
{
	struct ibv_wc wc;

	must(rdma_get_send_comp(id, &wc) == 1 && !wc.status);
}

/* Each transfer is from a part of the buffer that nothing has written. */
static void transfer(struct rdma_cm_id *client, struct rdma_cm_id *server, size_t size)
{
	char *buffer = malloc(6 * size);
	struct ibv_mr *mr = ibv_reg_mr(client->pd, buffer, 6 * size,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					       IBV_ACCESS_REMOTE_READ);
	int flags = size <= 64 ? IBV_SEND_INLINE : 0;
	struct ibv_wc wc;

	must(mr && !rdma_post_recv(server, NULL, buffer + size, size, mr));
	must(!rdma_post_send(client, NULL, buffer, size, mr, flags));
	await_send(client);
	must(rdma_get_recv_comp(server, &wc) == 1 && wc.byte_len == size);
	must(!rdma_post_write(client, NULL, buffer + 2 * size, size, mr, flags,
			      (uintptr_t)buffer + 3 * size, mr->rkey));
	await_send(client);
	must(!rdma_post_read(client, NULL, buffer + 4 * size, size, mr, 0,
			     (uintptr_t)buffer + 5 * size, mr->rkey));
	await_send(client);
	must(!ibv_dereg_mr(mr));
	free(buffer);
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener, *client, *server;
	struct rdma_addrinfo *found;

	must(argc == 2 && (channel = rdma_create_event_channel()));
	must(!rdma_getaddrinfo(argv[1], "7611", NULL, &found));
	must(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) &&
	     !rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	must(!rdma_bind_addr(listener, found->ai_dst_addr) && !rdma_listen(listener, 1));
	must(!rdma_resolve_addr(client, NULL, found->ai_dst_addr, 20000));
	must(!rdma_resolve_route(take(RDMA_CM_EVENT_ADDR_RESOLVED), 20000));
	give_qp(take(RDMA_CM_EVENT_ROUTE_RESOLVED));
	must(!rdma_connect(client, NULL));
	give_qp(server = take(RDMA_CM_EVENT_CONNECT_REQUEST));
	must(!rdma_accept(server, NULL));
	take(RDMA_CM_EVENT_ESTABLISHED);
	take(RDMA_CM_EVENT_ESTABLISHED);
	transfer(client, server, 61);
	transfer(client, server, SIZE);
	rdma_destroy_ep(client);
	rdma_destroy_ep(server);
	rdma_destroy_ep(listener);
	rdma_destroy_event_channel(channel);
	rdma_freeaddrinfo(found);
	puts("tidy");
	return 0;
}
