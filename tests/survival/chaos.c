/*
 * chaos ROUNDS SEED: a ring of workers, each the client of the next, exchange checked messages.
 * Each round kills or stops a worker or the agent. Then every worker must get going again.
 */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 3
#define WORDS 12000
#define PATIENCE_MS 60000

static struct {
	unsigned long exchanges[WORKERS];
	unsigned long wrong;
} * score;

static pid_t workers[WORKERS];

/* Messages depend on the connection and the receiver, so one that strays is seen as wrong. */
struct talk {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	uint32_t token;
	uint32_t in[WORDS], out[WORDS];
};

static struct rdma_cm_id *make_endpoint(int worker, int flags)
{
	struct ibv_qp_init_attr init = { .cap = { 2, 2, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id = NULL;
	char port[16];

	snprintf(port, sizeof(port), "%d", 7000 + worker);
	if (rdma_getaddrinfo(
		    "127.0.0.1", port,
		    &(struct rdma_addrinfo){ .ai_flags = flags, .ai_port_space = RDMA_PS_TCP },
		    &address))
		return NULL;
	if (rdma_create_ep(&id, address, NULL, &init))
		id = NULL;
	rdma_freeaddrinfo(address);
	return id;
}

/* Waits without limit, for a completion or for any event of the connection. */
static bool complete(struct talk *talk, struct ibv_cq *cq, struct ibv_wc *wc)
{
	struct pollfd ready[] = { { cq->channel->fd, POLLIN, 0 },
				  { talk->id->channel->fd, POLLIN, 0 } };
	void *context;

	while (!ibv_req_notify_cq(cq, 0) && !ibv_poll_cq(cq, 1, wc)) {
		if (poll(ready, 2, -1) > 0 && ready[1].revents)
			return false;
		if (ready[0].revents && !ibv_get_cq_event(cq->channel, &cq, &context))
			ibv_ack_cq_events(cq, 1);
	}
	return !wc->status;
}

static bool expect_message(struct talk *talk)
{
	return !rdma_post_recv(talk->id, NULL, talk->in, sizeof(talk->in), talk->mr);
}

static uint32_t length_of(uint32_t key)
{
	return key % 3 ? key % 8 + 1 : key % WORDS + 1;
}

static bool say(struct talk *talk, uint32_t key)
{
	struct ibv_wc wc;

	for (uint32_t i = 0; i < length_of(key); i++)
		talk->out[i] = key * 2654435761U + i;
	return !rdma_post_send(talk->id, NULL, talk->out, 4 * (size_t)length_of(key), talk->mr,
			       0) &&
	       complete(talk, talk->id->send_cq, &wc);
}

static bool hear(struct talk *talk, uint32_t key)
{
	struct ibv_wc wc;

	if (!complete(talk, talk->id->recv_cq, &wc))
		return false;

	bool right = wc.byte_len == 4 * length_of(key);

	for (uint32_t i = 0; i < length_of(key); i++)
		right &= talk->in[i] == key * 2654435761U + i;
	if (!right)
		__atomic_add_fetch(&score->wrong, 1, __ATOMIC_RELAXED);
	return expect_message(talk);
}

static bool prepare(struct talk *talk)
{
	talk->mr = talk->id ? rdma_reg_msgs(talk->id, talk, sizeof(*talk)) : NULL;
	return talk->mr && expect_message(talk);
}

static void hang_up(struct talk *talk)
{
	if (talk->mr)
		rdma_dereg_mr(talk->mr);
	if (talk->id)
		rdma_destroy_ep(talk->id);
}

static void *serve(void *argument)
{
	static struct talk talk;
	int own = *(int *)argument;

	for (;; usleep(1000)) {
		struct rdma_cm_id *listener = make_endpoint(own, RAI_PASSIVE);

		for (bool listening = listener && !rdma_listen(listener, 8);
		     listening && !rdma_get_request(listener, &talk.id); hang_up(&talk)) {
			memcpy(&talk.token, talk.id->event->param.conn.private_data,
			       sizeof(talk.token));
			if (prepare(&talk) && !rdma_accept(talk.id, NULL))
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
		struct rdma_conn_param offer = { &talk.token, sizeof(talk.token), .retry_count = 7,
						 .rnr_retry_count = 7 };

		talk.id = make_endpoint(next, 0);
		if (prepare(&talk) && !rdma_connect(talk.id, &offer))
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
	struct sockaddr_un address = { AF_UNIX };
	int length = snprintf(address.sun_path + 1, 64, "urnic/%u/0", geteuid());
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct ucred agent;

	if (!connect(fd, (void *)&address, (socklen_t)(3 + length)) &&
	    !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &agent, &(socklen_t){ sizeof(agent) }))
		kill(agent.pid, signal);
	close(fd);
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
				return "a worker has crashed";
			if (waited == PATIENCE_MS)
				return "a worker hangs";
			usleep(1000);
		}
	}
	return __atomic_load_n(&score->wrong, __ATOMIC_RELAXED) ? "a message was wrong" : NULL;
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
	for (int worker = 0; worker < WORKERS; worker++)
		kill_worker(worker);
	printf("%d rounds, %d of whose blows killed the agent, and %lu checked exchanges: %s\n",
	       round, agents, score->exchanges[0] + score->exchanges[1] + score->exchanges[2],
	       problem ?: "all right");
	return problem != NULL;
}
