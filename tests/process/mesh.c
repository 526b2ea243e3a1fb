/*
 * mesh PROCESSES BYTES: each process connects to every other, and exchanges checked messages of
 * that size with it. Prints what a process and the agent use, before and after.
 */

#include "base/base.h"
#include "kit.h"

#define MAX_PROCESSES 128
#define MESSAGES 2

struct usage {
	long descriptors;
	long private_kib;
	long shared_kib; /* a page that two processes map counts half for each */
};

static struct {
	uint32_t arrivals;
	uint32_t qpn[MAX_PROCESSES][MAX_PROCESSES]; /* by owner and peer */
	struct usage alone[MAX_PROCESSES], connected[MAX_PROCESSES], agent;
} * meeting;

static uint32_t processes, own;
static size_t size;

static void wait_for_all(void)
{
	static uint32_t expected;

	expected += processes;
	atomic_add(&meeting->arrivals, 1);
	await(load_acquire(&meeting->arrivals) >= expected || (usleep(20000), false));
}

static struct usage measure(pid_t pid)
{
	struct usage usage = { count_descriptors(pid) };
	char line[128];

	snprintf(line, sizeof(line), "/proc/%d/smaps_rollup", pid);

	FILE *file = fopen(line, "re");

	require(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, "Pss_Anon:", 9))
			usage.private_kib = strtol(line + 9, NULL, 10);
		else if (!strncmp(line, "Pss_Shmem:", 10))
			usage.shared_kib = strtol(line + 10, NULL, 10);
	fclose(file);
	return usage;
}

static uint32_t key_of(uint32_t from, uint32_t to, uint32_t message)
{
	return (message * MAX_PROCESSES + from) * MAX_PROCESSES + to;
}

static void exchange(struct ibv_qp **qps, struct ibv_cq *cq, struct ibv_mr *mr, uint32_t message)
{
	uint8_t *out = mr->addr, *in = out + processes * size;

	for (uint32_t peer = 0; peer < processes; peer++)
		require(peer == own || !post_receive(qps[peer], 0, mr, in + peer * size, size));
	wait_for_all();
	for (uint32_t peer = 0; peer < processes; peer++) {
		write_pattern(out + peer * size, size, key_of(own, peer, message));
		require(peer == own || !post_send(qps[peer], 0, mr, out + peer * size, size));
	}
	for (uint32_t left = 2 * (processes - 1); left; left--) {
		struct ibv_wc wc;

		await(ibv_poll_cq(cq, 1, &wc) == 1 || (usleep(10000), false));
		require(wc.status == IBV_WC_SUCCESS);
	}
	for (uint32_t peer = 0; peer < processes; peer++)
		require(peer == own ||
			has_pattern(in + peer * size, size, key_of(peer, own, message)));
}

static void take_part(void)
{
	struct ibv_qp *qps[MAX_PROCESSES];
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2 * MAX_PROCESSES, NULL, NULL, 0);
	void *buffers = malloc(2 * size * processes);
	struct ibv_mr *mr = ibv_reg_mr(pd, buffers, 2 * size * processes, EVERY_RIGHT);

	require(buffers && cq && mr);
	memset(buffers, 1, mr->length);
	qps[own] = new_qp(pd, cq);
	connect_qp(qps[own], qps[own]->qp_num, BUSY_HOST_TIMEOUT);
	wait_for_all();
	meeting->alone[own] = measure(getpid());
	for (uint32_t peer = 0; peer < processes; peer++)
		if (peer != own)
			meeting->qpn[own][peer] = (qps[peer] = new_qp(pd, cq))->qp_num;
	wait_for_all();
	for (uint32_t peer = 0; peer < processes; peer++)
		if (peer != own)
			connect_qp(qps[peer], meeting->qpn[peer][own], BUSY_HOST_TIMEOUT);
	for (uint32_t message = 0; message < MESSAGES; message++)
		exchange(qps, cq, mr, message);
	wait_for_all();
	meeting->connected[own] = measure(getpid());
	require(meeting->connected[own].descriptors == meeting->alone[own].descriptors);
	if (!own)
		meeting->agent = measure(agent_pid());
	wait_for_all();
}

static void print_mean(const char *title, const struct usage *usages, uint32_t count)
{
	struct usage sum = { 0 };

	for (uint32_t i = 0; i < count; i++) {
		sum.descriptors += usages[i].descriptors;
		sum.private_kib += usages[i].private_kib;
		sum.shared_kib += usages[i].shared_kib;
	}
	count = count ?: 1;
	printf("%s: %ld descriptors, %ld KiB private, %ld KiB shared\n", title,
	       sum.descriptors / count, sum.private_kib / count, sum.shared_kib / count);
}

int main(int argc, char **argv)
{
	pid_t children[MAX_PROCESSES];

	processes = argc == 3 ? (uint32_t)strtoul(argv[1], NULL, 10) : 0;
	if (processes < 2 || processes > MAX_PROCESSES) {
		fputs("usage: mesh PROCESSES BYTES\n", stderr);
		return 2;
	}
	size = strtoul(argv[2], NULL, 10);
	meeting = shared_memory(sizeof(*meeting));

	struct usage before = measure(getpid());

	for (own = 0; own < processes; own++)
		children[own] = start_child(take_part);
	for (uint32_t i = 0; i < processes; i++)
		require(!await_child(children[i]));
	print_mean("without a device", &before, 1);
	printf("the program's buffers: %zu KiB\n", 2 * size * processes / 1024);
	print_mean("with one QP", meeting->alone, processes);
	print_mean("with all peers", meeting->connected, processes);
	print_mean("the agent", &meeting->agent, 1);
	return EXIT_SUCCESS;
}
