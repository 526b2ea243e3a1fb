/* tenant MODE: uses the device from a process that is unusual in one way. The scripts here run it.
 */
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

#include "filter.h"

#define OTHER_USER 65532

static void check_sysfs(void)
{
	FILE *file = fopen("/sys/class/infiniband/urnic0/ports/1/state", "re");
	char text[32];

	require(file && fgets(text, sizeof(text), file) && strstr(text, "ACTIVE"));
	fclose(file);
}

static void check_listening(void)
{
	struct sockaddr_in any = { AF_INET };
	struct rdma_cm_id *id;

	require(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	require(!rdma_bind_addr(id, (struct sockaddr *)&any) && !rdma_listen(id, 1));
	require(!rdma_destroy_id(id));
}

static void use_everything(void)
{
	struct ibv_pd *pd = open_pd();

	check_traffic(pd);
	check_sysfs();
	check_listening();
	close_pd(pd);
}

/* An init waits until it has no child left. That includes the agent's successor. */
static void reap(void)
{
	struct ibv_pd *pd = open_pd();

	require(!await_child(start_child(use_everything)));
	require(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);

	pid_t agent = agent_pid();

	require(agent && !kill(agent, SIGKILL));
	check_traffic(pd);
	require(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

static void be_init(void)
{
	require(getpid() == 1);
	reap();
}

static void be_a_subreaper(void)
{
	require(!prctl(PR_SET_CHILD_SUBREAPER, 1));
	reap();
}

/* As QEMU's "-sandbox on,spawn=deny": threads may be started, and processes may not. */
static void forbid_spawning(void)
{
	struct sock_filter code[] = {
		LOAD(nr),
		ON_CALL(execve, SECCOMP_RET_KILL_PROCESS),
#if defined(SYS_fork)
		ON_CALL(fork, SECCOMP_RET_KILL_PROCESS),
		ON_CALL(vfork, SECCOMP_RET_KILL_PROCESS),
#endif
		ON_CALL(clone3, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
		LOAD(args[0]),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 1, 0),
		RETURN(SECCOMP_RET_KILL_PROCESS),
		RETURN(SECCOMP_RET_ALLOW),
	};

	install_filter(code, sizeof(code));
}

static void be_sandboxed(void)
{
	forbid_spawning();
	use_everything();

	/* Nor may it start a successor. What it has goes on working without one. */
	struct loop *loop = open_loop(open_pd());
	pid_t agent = agent_pid();

	require(agent && !kill(agent, SIGKILL));
	for (double began = clock_seconds(); clock_seconds() - began < 0.3;)
		use_loop(loop);
}

static void pin_to_this_core(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	require(!sched_setaffinity(0, sizeof(one), &one));
}

static int count_threads_on(const cpu_set_t *cores)
{
	glob_t tasks;
	cpu_set_t found, common;
	int count = 0;

	require(!glob("/proc/self/task/*", 0, NULL, &tasks));
	for (size_t i = 0; i < tasks.gl_pathc; i++) {
		pid_t thread = (pid_t)strtol(strrchr(tasks.gl_pathv[i], '/') + 1, NULL, 10);

		require(!sched_getaffinity(thread, sizeof(found), &found));
		CPU_AND(&common, &found, cores);
		count += thread != getpid() && CPU_EQUAL(&common, cores);
	}
	globfree(&tasks);
	return count;
}

/* It watches memory and calls no verb, so only urnic's own thread can place the message. */
static void spin_for_a_message(void)
{
	cpu_set_t all;

	require(!sched_getaffinity(0, sizeof(all), &all));
	pin_to_this_core();

	struct loop *loop = open_loop(open_pd());
	volatile uint8_t *last = &loop->in[LOOP_BYTES - 1];

	/* The receive comes late, so that posting the send does not do all the work. */
	loop->out[LOOP_BYTES - 1] = 1;
	require(!post_send(loop->sender, 0, loop->mr, loop->out, LOOP_BYTES));
	require(!ibv_poll_cq(loop->cq, 1, &(struct ibv_wc){ 0 }));
	require(!post_receive(loop->receiver, 0, loop->mr, loop->in, LOOP_BYTES));
	for (double began = clock_seconds(); !*last;)
		require(clock_seconds() - began < 10);
	await(count_threads_on(&all) == 2);
}

static void be_real_time(void)
{
	require(!sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }));
	spin_for_a_message();
}

/* As a daemon that opens the device, and then gives up root. */
static void change_user(void)
{
	struct ibv_pd *pd = open_pd();
	struct loop *loop = open_loop(pd);

	require(!setgroups(0, NULL) && !setgid(OTHER_USER) && !setuid(OTHER_USER));
	use_loop(loop);
	use_everything();
	require(!await_child(start_child(use_everything)));
}

/* For --strict. */
static void be_refused_as_another_user(void)
{
	struct ibv_pd *pd = open_pd();
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	require(channel && !setgid(OTHER_USER) && !setuid(OTHER_USER));
	require(ibv_alloc_pd(pd->context));
	require(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && errno == EACCES);
}

static void *send_from_a_thread(void *argument)
{
	struct loop *loop = argument;

	write_pattern(loop->out, LOOP_BYTES, 7);
	require(!post_send(loop->sender, 0, loop->mr, loop->out, LOOP_BYTES));
	return NULL;
}

/* For ThreadSanitizer: only completions order the buffers' uses, as is right with a card. */
static void share_buffers(void)
{
	struct ibv_pd *pd = open_pd();
	struct loop *loop = open_loop(pd);

	for (int round = 0; round < 40; round++) {
		struct ibv_cq *cq;
		pthread_t thread;
		void *context;

		require(!post_receive(loop->receiver, 0, loop->mr, loop->in, LOOP_BYTES));
		require(round % 2 || !ibv_req_notify_cq(loop->cq, 0));
		require(!pthread_create(&thread, NULL, send_from_a_thread, loop));
		if (round % 2 == 0) {
			require(!ibv_get_cq_event(loop->channel, &cq, &context));
			ibv_ack_cq_events(cq, 1);
		}
		require(!await_completion(loop->cq).status && !await_completion(loop->cq).status);
		require(has_pattern(loop->in, LOOP_BYTES, 7));
		memset(loop->in, 0, LOOP_BYTES);
		memset(loop->out, 0, LOOP_BYTES);
		require(!pthread_join(thread, NULL));
	}
	require(!await_child(start_child(use_everything)));
	for (int fd = loop->channel->fd + 1; fd < 1000; fd++)
		close(fd);
	use_loop(loop);
	close_loop(loop);
	close_pd(pd);
	use_everything();
}

static void *open_and_close(void *unused)
{
	for (int round = 0; round < 100; round++)
		close_pd(open_pd());
	return unused;
}

/* Each thread gets the numbers of descriptors that urnic has closed for another. */
static void reuse_descriptors(void)
{
	pthread_t threads[3];

	for (int i = 0; i < 3; i++)
		require(!pthread_create(&threads[i], NULL, open_and_close, NULL));
	for (int i = 0; i < 3; i++)
		require(!pthread_join(threads[i], NULL));
}

static int raced_for;

static void *write_unguarded(void *unused)
{
	raced_for++;
	return unused;
}

/* Its own races must still be reported. */
static void race(void)
{
	pthread_t thread;

	check_traffic(open_pd());
	require(!pthread_create(&thread, NULL, write_unguarded, NULL));
	await(__atomic_load_n(&raced_for, __ATOMIC_RELAXED));
	require(!pthread_join(thread, NULL));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {
		{ "plain", use_everything },	  { "init", be_init },
		{ "subreaper", be_a_subreaper },  { "sandboxed", be_sandboxed },
		{ "pinned", spin_for_a_message }, { "real-time", be_real_time },
		{ "setuid", change_user },	  { "setuid-refused", be_refused_as_another_user },
		{ "threads", share_buffers },	  { "race", race },
		{ "reopen", reuse_descriptors },
	};

	for (size_t i = 0; argc == 2 && i < sizeof(modes) / sizeof(modes[0]); i++) {
		if (!strcmp(argv[1], modes[i].name)) {
			modes[i].run();
			return EXIT_SUCCESS;
		}
	}
	fputs("usage: tenant MODE\n", stderr);
	return 2;
}
