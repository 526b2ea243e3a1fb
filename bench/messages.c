/*
 * SENDs between two processes, used as a program would use them.
 *
 *   messages touch BYTES    the sender writes and the receiver reads every byte; prints Gb/s
 *   messages events ROUNDS  a ping-pong in which both sleep on a channel; prints us one way
 */
#include <stdbool.h>

#include "common.h"
#include "node.h"

#define BUFFERS 4
#define TOTAL_BYTES (3000L << 20)

/* What any x86-64 or arm64 compiler keeps in one register. */
typedef uint64_t words __attribute__((vector_size(16)));

static struct node node;

static void open_pair(int rank, size_t size)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	open_node(&node, 1, DEPTH, memory, size);
	publish(&node, rank);
	connect_qp(node.qps[0], roster->qpns[!rank][0]);
}

static words *buffer_for(long message, uint32_t size)
{
	return (words *)((char *)node.mr->addr + message % BUFFERS * size);
}

static void post_send(long message, uint32_t size)
{
	struct ibv_sge sge = { (uintptr_t)buffer_for(message, size), size, node.mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };

	must(!ibv_post_send(node.qps[0], &wr, &bad));
}

static void post_recv(long message, uint32_t size)
{
	struct ibv_sge sge = { (uintptr_t)buffer_for(message, size), size, node.mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	must(!ibv_post_recv(node.qps[0], &wr, &bad));
}

static void poll_one(void)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(node.cq, 1, &wc))
		;
	must(wc.status == IBV_WC_SUCCESS);
}

static void produce(long total, uint32_t size)
{
	for (long message = 0; message < total + BUFFERS; message++) {

		if (message >= BUFFERS)
			poll_one();
		if (message >= total)
			continue;
		memset(buffer_for(message, size), (uint8_t)message, size);
		post_send(message, size);
	}
}

static void consume(long total, uint32_t size)
{
	for (long message = 0; message < total; message++) {
		const words *data = buffer_for(message, size);
		words sum = { 0 };

		poll_one();
		for (size_t i = 0; i < size / sizeof(words); i += 4)
			sum += (data[i] + data[i + 1]) + (data[i + 2] + data[i + 3]);
		must(sum[0] + sum[1] == (uint8_t)message * 0x0101010101010101UL * (size / 8));
		post_recv(message, size);
	}
}

static void touch(uint32_t size)
{
	int rank = fork_ranks(2);
	long total = TOTAL_BYTES / size;

	open_pair(rank, (size_t)BUFFERS * size);
	for (int i = 0; rank && i < BUFFERS; i++)
		post_recv(i, size);
	meet();

	double began = seconds();

	(rank ? consume : produce)(total, size);
	meet();
	if (!rank)
		printf("%.2f\n", (double)total * size * 8 / (seconds() - began) / 1e9);
}

/* The usual loop: poll, and sleep only if a poll after the arming is empty too. */
static void sleep_until_received(void)
{
	static bool armed;
	struct ibv_wc wc;
	struct ibv_cq *cq;
	void *unused;

	for (;;) {
		if (ibv_poll_cq(node.cq, 1, &wc)) {
			must(wc.status == IBV_WC_SUCCESS);
			if (wc.opcode == IBV_WC_RECV)
				return;
		} else if (!armed) {
			armed = !ibv_req_notify_cq(node.cq, 0);
		} else {
			must(!ibv_get_cq_event(node.channel, &cq, &unused));
			ibv_ack_cq_events(cq, 1);
			armed = false;
		}
	}
}

static void events(uint32_t rounds)
{
	int rank = fork_ranks(2);

	node.channel = ibv_create_comp_channel(context);
	open_pair(rank, 4096);
	post_recv(0, 8);
	meet();

	double began = seconds();

	for (uint32_t round = 0; round < rounds; round++) {
		if (!rank)
			post_send(1, 8);
		sleep_until_received();
		post_recv(0, 8);
		if (rank)
			post_send(1, 8);
	}
	if (!rank)
		printf("%.3f\n", (seconds() - began) / rounds / 2 * 1e6);
	meet();
}

int main(int argc, char **argv)
{
	long number = argc == 3 ? strtol(argv[2], NULL, 10) : 0;

	if (number < 64 || number > 1 << 28 ||
	    (strcmp(argv[1], "touch") != 0 && strcmp(argv[1], "events") != 0)) {
		fputs("usage: messages touch BYTES | events ROUNDS\n", stderr);
		return 2;
	}
	(strcmp(argv[1], "touch") ? events : touch)((uint32_t)number);
	wait(NULL);
	return 0;
}
