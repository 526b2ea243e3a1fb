/*
 * SENDs between two processes, used as a program would use them.
 *
 *   messages touch BYTES    the sender writes and the receiver reads every byte; prints Gb/s
 *   messages events ROUNDS  a ping-pong in which both wait in ibv_get_cq_event(); prints us one
 *                           way, and a process's sleeps for each message
 *   messages loop ROUNDS    the same, but both wait in epoll_wait()
 *   messages writes COUNT   signalled WRITEs of 8 bytes within one thread, to count instructions
 */
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "common.h"
#include "node.h"

#define BUFFERS 4
#define WRITES_AT_ONCE 32
#define TOTAL_BYTES (3000L << 20)

/* What any x86-64 or arm64 compiler keeps in one register. */
typedef uint64_t words __attribute__((vector_size(16)));

static struct node node;
static int epoll_fd = -1;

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
			must(epoll_fd < 0 ||
			     epoll_wait(epoll_fd, &(struct epoll_event){ 0 }, 1, -1) == 1);
			must(!ibv_get_cq_event(node.channel, &cq, &unused));
			ibv_ack_cq_events(cq, 1);
			armed = false;
		}
	}
}

/* Of all threads. */
static long sleeps(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_nvcsw;
}

static void ping_pong(uint32_t rounds, bool has_loop)
{
	int rank = fork_ranks(2);

	node.channel = ibv_create_comp_channel(context);
	open_pair(rank, 4096);
	post_recv(0, 8);
	if (has_loop) {
		epoll_fd = epoll_create1(0);
		must(!epoll_ctl(epoll_fd, EPOLL_CTL_ADD, node.channel->fd,
				&(struct epoll_event){ .events = EPOLLIN }));
	}
	meet();

	double began = seconds();
	long slept = sleeps();

	for (uint32_t round = 0; round < rounds; round++) {
		if (!rank)
			post_send(1, 8);
		sleep_until_received();
		post_recv(0, 8);
		if (rank)
			post_send(1, 8);
	}
	if (!rank)
		printf("%.3f %.3f\n", (seconds() - began) / rounds / 2 * 1e6,
		       (double)(sleeps() - slept) / rounds);
	meet();
}

static void events(uint32_t rounds)
{
	ping_pong(rounds, false);
}

static void loop(uint32_t rounds)
{
	ping_pong(rounds, true);
}

static void write_batch(const struct node *target, struct ibv_send_wr *wr)
{
	static struct ibv_wc completions[WRITES_AT_ONCE];
	struct ibv_send_wr *bad;

	for (int i = 0; i < WRITES_AT_ONCE; i++)
		must(!ibv_post_send(node.qps[0], wr, &bad));
	ibv_poll_cq(target->cq, 1, completions);
	for (int done = 0; done < WRITES_AT_ONCE; must(!completions->status))
		done += ibv_poll_cq(node.cq, WRITES_AT_ONCE, completions);
}

/* run.sh has callgrind count what runs inside this function. */
static __attribute__((noinline)) void counted_writes(const struct node *target,
						     struct ibv_send_wr *wr, uint32_t count)
{
	for (uint32_t sent = 0; sent < count; sent += WRITES_AT_ONCE)
		write_batch(target, wr);
}

static void writes(uint32_t count)
{
	static struct node target;
	static char from[8], to[8];

	open_device();
	open_node(&node, 1, WRITES_AT_ONCE, from, sizeof(from));
	open_node(&target, 1, DEPTH, to, sizeof(to));
	connect_qp(node.qps[0], target.qps[0]->qp_num);
	connect_qp(target.qps[0], node.qps[0]->qp_num);

	struct ibv_sge sge = { (uintptr_t)from, sizeof(from), node.mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_WRITE,
				  .wr.rdma = { (uintptr_t)to, target.mr->rkey } };

	/* Valgrind runs one thread at a time, so urnic's takes long to see that this one polls. */
	for (double began = seconds(); seconds() - began < 1;)
		write_batch(&target, &wr);
	counted_writes(&target, &wr, count);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(uint32_t number);
	} measures[] = {
		{ "touch", touch }, { "events", events }, { "loop", loop }, { "writes", writes }
	};
	long number = argc == 3 ? strtol(argv[2], NULL, 10) : 0;

	for (size_t i = 0; i < sizeof(measures) / sizeof(measures[0]); i++) {
		if (number >= 64 && number <= 1 << 28 && !strcmp(argv[1], measures[i].name)) {
			measures[i].run((uint32_t)number);
			wait(NULL);
			return 0;
		}
	}
	fputs("usage: messages touch BYTES | events ROUNDS | loop ROUNDS | writes COUNT\n", stderr);
	return 2;
}
