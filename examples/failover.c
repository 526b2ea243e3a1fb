/*
 * Moves 64 MiB to another host, and goes on over the next rail when one fails. The receiver checks
 * every word. docs/lab.md shows how to cut a rail under it.
 *
 *     cc failover.c -o failover -lrdmacm -libverbs
 *     ./failover                            # on node2
 *     ./failover node2-rail0 node2-rail1    # on node1
 */
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT "7600"
#define BLOCKS 1024
#define BLOCK_WORDS 8192
/* A request fails after eight tries of 4.096 us times 2 to this power: about two seconds. */
#define ACK_TIMEOUT 16

static uint64_t data[BLOCKS][BLOCK_WORDS];

/* Each rail has its own device, so the receiver registers `data` anew for each connection. */
struct window {
	uint64_t address;
	uint32_t rkey;
};

static void must(int ok, const char *step)
{
	if (!ok) {
		perror(step);
		exit(EXIT_FAILURE);
	}
}

static uint64_t word_at(uint64_t block, uint64_t word)
{
	return (block * BLOCK_WORDS + word + 1) * 0x9e3779b97f4a7c15;
}

/* Without a host, the endpoint is for listening on all rails. Returns NULL with errno. */
static struct rdma_cm_id *make_endpoint(const char *host)
{
	struct rdma_addrinfo hints = { .ai_flags = host ? 0 : RAI_PASSIVE,
				       .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id = NULL;

	if (rdma_getaddrinfo(host, PORT, &hints, &address))
		return NULL;

	int failed = rdma_create_ep(&id, address, NULL, &attr);

	rdma_freeaddrinfo(address);
	return failed ? NULL : id;
}

/* Nothing tells the receiver that a rail has failed, except the sender's request on another. */
static bool comes_before_a_request(int fd, const struct rdma_cm_id *listener)
{
	struct pollfd fds[] = { { fd, POLLIN }, { listener->channel->fd, POLLIN } };

	must(poll(fds, 2, -1) > 0, "poll");
	return fds[0].revents;
}

/* Takes one connection. Returns whether the sender has finished on it. */
static bool serve(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id;
	struct ibv_wc wc;

	must(!rdma_get_request(listener, &id), "rdma_get_request");

	struct ibv_mr *mr = rdma_reg_write(id, data, sizeof(data));

	must(mr && !rdma_post_recvv(id, NULL, NULL, 0) && !ibv_req_notify_cq(id->recv_cq, 0),
	     "prepare to receive");

	struct window window = { (uintptr_t)data, mr->rkey };
	struct rdma_conn_param answer = { &window, sizeof(window) };
	/* The last step waits for the disconnection, since the sender may still need an ACK. */
	bool finished = !rdma_accept(id, &answer) &&
			comes_before_a_request(id->recv_cq_channel->fd, listener) &&
			rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS &&
			comes_before_a_request(id->channel->fd, listener);

	/* From here on, no late packet of this rail can reach the data. */
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return finished;
}

static int receive(void)
{
	struct rdma_cm_id *listener = make_endpoint(NULL);
	size_t wrong = 0;

	must(listener && !rdma_listen(listener, 4), "listen");
	while (!serve(listener))
		;
	rdma_destroy_ep(listener);
	for (size_t block = 0; block < BLOCKS; block++)
		for (size_t word = 0; word < BLOCK_WORDS; word++)
			wrong += data[block][word] != word_at(block, word);
	printf("received %zu bytes, with %zu wrong words\n", sizeof(data), wrong);
	return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Sends from *block on, and then an empty message for the end. Returns NULL, or what went wrong. */
static const char *send_rest(struct rdma_cm_id *id, struct ibv_mr *mr, size_t *block)
{
	struct window window;
	struct ibv_wc wc;

	memcpy(&window, id->event->param.conn.private_data, sizeof(window));
	/* The block that failed may have arrived. To write it again does no harm. */
	for (; *block <= BLOCKS; ++*block) {
		int failed = *block == BLOCKS
				     ? rdma_post_sendv(id, NULL, NULL, 0, 0)
				     : rdma_post_write(id, NULL, data[*block], sizeof(*data), mr, 0,
						       window.address + *block * sizeof(*data),
						       window.rkey);

		if (failed || rdma_get_send_comp(id, &wc) != 1)
			return strerror(errno);
		if (wc.status != IBV_WC_SUCCESS)
			return ibv_wc_status_str(wc.status);
	}
	rdma_disconnect(id);
	return NULL;
}

static const char *try_rail(const char *host, size_t *block)
{
	struct rdma_cm_id *id = make_endpoint(host);
	uint8_t timeout = ACK_TIMEOUT;

	if (!id)
		return strerror(errno);

	struct ibv_mr *mr = rdma_reg_msgs(id, data, sizeof(data));

	must(mr && !rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
				    sizeof(timeout)),
	     "prepare to send");
	printf("%s, by %s: from block %zu\n", host, ibv_get_device_name(id->verbs->device), *block);

	const char *problem = rdma_connect(id, NULL) ? strerror(errno) : send_rest(id, mr, block);

	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return problem;
}

int main(int argc, char **argv)
{
	size_t next = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc < 2)
		return receive();
	for (size_t block = 0; block < BLOCKS; block++)
		for (size_t word = 0; word < BLOCK_WORDS; word++)
			data[block][word] = word_at(block, word);
	for (int rail = 1; rail < argc; rail++) {
		const char *problem = try_rail(argv[rail], &next);

		if (!problem) {
			printf("sent %zu bytes\n", sizeof(data));
			return EXIT_SUCCESS;
		}
		printf("%s failed: %s\n", argv[rail], problem);
	}
	return EXIT_FAILURE;
}
