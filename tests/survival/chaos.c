/*
 * chaos ROUNDS SEED: a ring of workers, each the client of the next, exchange checked messages.
 * Each round kills or stops a worker or the agent. Then every worker must get going again.
 */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "process/kit.h"
#include "talk.h"

#define WORKERS 3
#define FIRST_PORT 7000
#define PATIENCE_MS 60000

static struct {
	unsigned long exchanges[WORKERS];
} * score;

static pid_t workers[WORKERS];

static void *serve(void *argument)
{
	static struct talk talk;
	int own = *(int *)argument;

	for (;; usleep(1000)) {
		struct rdma_cm_id *listener = make_endpoint(FIRST_PORT + own, RAI_PASSIVE);

		for (bool listening = listener && !rdma_listen(listener, 8);
		     listening && !rdma_get_request(listener, &talk.id); hang_up(&talk)) {
			if (pick_up(&talk))
				for (uint32_t key = talk.token + (uint32_t)own;
				     hear(&talk, key) && say(&talk, ~key);)
					key += WORKERS;
		}
		if (listener)
			rdma_destroy_ep(listener);
	}
	return NULL;
}

static void work(int own)
{
	static struct talk talk;
	int next = (own + 1) % WORKERS;
	pthread_t server;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	pthread_create(&server, NULL, serve, &own);
	for (talk.token = (uint32_t)getpid() << 12;; talk.token += 977, usleep(1000)) {
		if (call(&talk, FIRST_PORT + next))
			for (uint32_t key = talk.token + (uint32_t)next;
			     say(&talk, key) && hear(&talk, ~key); key += WORKERS)
				__atomic_add_fetch(&score->exchanges[own], 1, __ATOMIC_RELAXED);
		hang_up(&talk);
	}
}

static void start_worker(int worker)
{
	workers[worker] = fork();
	if (!workers[worker])
		work(worker);
}

static void kill_worker(int worker)
{
	kill(workers[worker], SIGKILL);
	waitpid(workers[worker], NULL, 0);
}

/* The one that our workers started: nobody else is in this network namespace. */
static void signal_agent(int signal)
{
	pid_t agent = agent_pid();

	if (agent)
		kill(agent, signal);
}

/* Returns whether it was the agent that was killed. */
static bool strike(unsigned int *seed)
{
	int victim = rand_r(seed) % WORKERS, blow = rand_r(seed) % 8;

	if (blow < 2) {
		signal_agent(SIGKILL);
	} else if (blow == 2) {
		kill(workers[victim], SIGSTOP);
		signal_agent(SIGSTOP);
		usleep((unsigned int)rand_r(seed) % 100000);
		signal_agent(SIGCONT);
		kill(workers[victim], SIGCONT);
	} else {
		kill_worker(victim);
		start_worker(victim);
	}
	return blow < 2;
}

static const char *await_progress(void)
{
	for (int worker = 0; worker < WORKERS; worker++) {
		unsigned long wanted =
			__atomic_load_n(&score->exchanges[worker], __ATOMIC_RELAXED) + 20;

		for (int waited = 0;
		     __atomic_load_n(&score->exchanges[worker], __ATOMIC_RELAXED) < wanted;
		     waited++) {
			if (waitpid(-1, NULL, WNOHANG) > 0)
				return "a worker has crashed, or got a wrong message";
			if (waited == PATIENCE_MS)
				return "a worker hangs";
			usleep(1000);
		}
	}
	return NULL;
}

static unsigned long one_copy_bytes(void)
{
	FILE *file =
		fopen("/sys/class/infiniband/urnic0/ports/1/hw_counters/rx_one_copy_bytes", "r");
	char text[32];

	require(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strtoul(text, NULL, 10);
}

int main(int argc, char **argv)
{
	int rounds = argc == 3 && getenv("URNIC_ISOLATED") ? (int)strtol(argv[1], NULL, 10) : 0,
	    round = 0, agents = 0;
	unsigned int seed = rounds ? (unsigned int)strtoul(argv[2], NULL, 10) : 0;

	if (!rounds) {
		fputs("usage, in a network namespace of its own: chaos ROUNDS SEED\n", stderr);
		return 2;
	}
	score = mmap(NULL, sizeof(*score), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	for (int worker = 0; worker < WORKERS; worker++)
		start_worker(worker);

	const char *problem = await_progress();

	for (; round < rounds && !problem; round++) {
		/* The second blow falls in the midst of starting and connecting. */
		agents += strike(&seed);
		usleep((unsigned int)rand_r(&seed) % 8000);
		agents += strike(&seed);
		problem = await_progress();
	}

	unsigned long copied = one_copy_bytes();

	for (int worker = 0; worker < WORKERS; worker++)
		kill_worker(worker);
	printf("%d rounds, %d of whose blows killed the agent, and %lu checked exchanges, with %lu MB by one copy: %s\n",
	       round, agents, score->exchanges[0] + score->exchanges[1] + score->exchanges[2],
	       copied / 1000000, problem ?: "all right");
	return problem != NULL;
}
