/* What urnic costs as the work grows: `costs MEASURE [COUNT]` prints one line of figures. */
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>

#include "common.h"
#include "node.h"

#define MESSAGE 65536
#define IN_FLIGHT 128

/* Forked processes have the buffer at one address. */
static char buffer[2 * MESSAGE] __attribute__((aligned(4096)));

/* WRITEs round the node's QPs in turn. QP i uses rkeys[i % key_count]. Returns messages per second.
 */
static double stream(struct node *node, long total, uint32_t size, const uint32_t *rkeys,
		     int key_count)
{
	struct ibv_sge sge = { (uintptr_t)node->mr->addr, size, node->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma.remote_addr = sge.addr + MESSAGE };
	struct ibv_wc wc[32];
	double began = seconds();

	for (long posted = 0, done = 0, next = 0; done < total;) {
		for (; posted < total && posted - done < IN_FLIGHT;
		     posted++, next = next + 1 < node->count ? next + 1 : 0) {
			wr.wr.rdma.rkey = rkeys[key_count > 1 ? next : 0];
			if (ibv_post_send(node->qps[next], &wr, &bad))
				break;
		}
		for (int i = ibv_poll_cq(node->cq, 32, wc); i > 0; done++)
			must(wc[--i].status == IBV_WC_SUCCESS);
	}
	return (double)total / (seconds() - began);
}

static double kibibytes(const char *path, const char *field)
{
	char text[8192] = "";
	FILE *file = fopen(path, "r");

	must(file && fread(text, 1, sizeof(text) - 1, file) && strstr(text, field));
	fclose(file);
	return strtod(strstr(text, field) + strlen(field), NULL);
}

/* Millions of messages a second over `count` QPs to another process, and KiB for each idle QP. */
static void many_qps(int count)
{
	static struct node node;
	int rank = fork_ranks(2);
	double memory = kibibytes("/proc/self/status", "VmData:");

	open_node(&node, count, count == 1 ? IN_FLIGHT : DEPTH, buffer, sizeof(buffer));
	publish(&node, rank);
	for (int i = 0; i < count; i++)
		connect_qp(node.qps[i], roster->qpns[!rank][i]);
	memory = kibibytes("/proc/self/status", "VmData:") - memory;
	meet();
	if (!rank)
		printf("%.3f %.2f\n", stream(&node, 3000000, 8, &roster->rkeys[1], 1) / 1e6,
		       memory / count);
	meet();
}

static void *stream_to_itself(void *argument)
{
	struct node *node = calloc(1, sizeof(*node));

	open_node(node, 1, IN_FLIGHT, aligned_alloc(4096, sizeof(buffer)), sizeof(buffer));
	connect_qp(node->qps[0], node->qps[0]->qp_num);
	*(double *)argument = stream(node, 4000000, 8, &node->mr->rkey, 1);
	return NULL;
}

/* Millions of messages a second of the slowest thread, each with its own QP and CQ. */
static void threads(int count)
{
	pthread_t ids[2];
	double rates[2];

	open_device();
	must(count == 1 || count == 2);
	for (int i = 0; i < count; i++)
		pthread_create(&ids[i], NULL, stream_to_itself, &rates[i]);
	for (int i = 0; i < count; i++)
		pthread_join(ids[i], NULL);
	printf("%.3f\n", (rates[0] < rates[count - 1] ? rates[0] : rates[count - 1]) / 1e6);
}

/* Gb/s in total, and MiB of shared memory. */
static void all_to_all(int ranks)
{
	static struct node node;
	double memory = kibibytes("/proc/meminfo", "Shmem:");
	int rank = fork_ranks(ranks);

	open_node(&node, ranks, DEPTH, buffer, sizeof(buffer));
	publish(&node, rank);
	for (int i = 0; i < ranks; i++)
		connect_qp(node.qps[i], roster->qpns[i][rank]);
	meet();
	double began = seconds();
	stream(&node, 100L * ranks, MESSAGE, roster->rkeys, ranks);
	meet();
	if (!rank)
		printf("%.2f %.1f\n",
		       100.0 * ranks * ranks * MESSAGE * 8 / (seconds() - began) / 1e9,
		       (kibibytes("/proc/meminfo", "Shmem:") - memory) / 1024);
	meet();
}

/* Percent of a core, after some traffic. */
static void idle(int duration)
{
	double rate;

	open_device();
	stream_to_itself(&rate);
	double began = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
	sleep(duration);
	printf("%.4f\n", (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - began) / duration * 100);
}

/* Milliseconds. */
static void registration(int gibibytes)
{
	size_t size = (size_t)gibibytes << 30;
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	open_device();
	double began = seconds();
	must(ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE));
	printf("%.3f\n", (seconds() - began) * 1e3);
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	must(!rdma_get_cm_event(channel, &event) && event->event == type);
	struct rdma_cm_id *id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;

	cq = cq ?: ibv_create_cq(id->verbs, 64, NULL, NULL, 0);
	must(!rdma_create_qp(
		id, NULL,
		&(struct ibv_qp_init_attr){
			NULL, cq, cq, NULL, { DEPTH, DEPTH, 1, 1, 0 }, IBV_QPT_RC, 0 }));
	return id;
}

/* Connections a second between two processes, one after the other, each with its QPs. */
static void connections(int count)
{
	struct sockaddr_in address = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) } };
	bool server = fork_ranks(2);
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	if (server)
		must(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) &&
		     !rdma_bind_addr(id, (void *)&address) && !rdma_listen(id, 0));
	meet();
	double began = seconds();
	for (int i = 0; i < count; i++) {
		if (server) {
			must(!rdma_accept(with_qp(await(channel, RDMA_CM_EVENT_CONNECT_REQUEST)),
					  NULL));
		} else {
			must(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) &&
			     !rdma_resolve_addr(id, NULL, (void *)&address, 1000));
			must(!rdma_resolve_route(await(channel, RDMA_CM_EVENT_ADDR_RESOLVED),
						 1000));
			must(!rdma_connect(with_qp(await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED)),
					   NULL));
		}
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
	}
	if (!server)
		printf("%.0f\n", count / (seconds() - began));
	meet();
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(int count);
		int most;
	} measures[] = {
		{ "qps", many_qps, MAX_QPS },
		{ "threads", threads, 2 },
		{ "all-to-all", all_to_all, MAX_RANKS },
		{ "idle", idle, 60 },
		{ "register", registration, 16 },
		{ "connections", connections, 20000 },
	};
	int count = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;

	for (size_t i = 0; i < sizeof(measures) / sizeof(measures[0]); i++) {
		if (count > 0 && count <= measures[i].most && !strcmp(argv[1], measures[i].name)) {
			measures[i].run(count);
			while (wait(NULL) > 0)
				;
			return 0;
		}
	}
	fputs("usage: costs qps|threads|all-to-all|idle|register|connections COUNT\n", stderr);
	return 2;
}
