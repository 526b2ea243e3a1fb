/* The agent's process: leaves the job that started it, claims its socket's name, and runs the loop.
 */
#include "agent/agent.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "agent/callers.h"
#include "agent/clients.h"
#include "agent/cm/endpoints.h"
#include "agent/core/commands.h"
#include "agent/core/identity.h"
#include "agent/core/ports.h"
#include "agent/core/trees.h"
#include "agent/mad/dispatch.h"
#include "base/log.h"
#include "base/sys.h"

#define IDLE_EXIT (3 * SECOND)
/* The first pause between tries to bind a name. Each is twice as long as the last. */
#define BIND_PAUSE (2 * MILLISECOND)
#define BIND_TRIES 6

static bool stopping;

/* Keeps nothing of the program that started us: not its pipes, its terminal or its directory. */
static void detach(void)
{
	int null = open("/dev/null", O_RDWR);

	setsid();
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (null < 0)
			close(fd);
		else
			dup2(null, fd);
	closefrom(STDERR_FILENO + 1);
	if (chdir("/"))
		log_line("cannot leave the working directory: %m");
}

/* The agent serves every job, so it sheds what it can of the one that started it. */
static void shed_inheritance(void)
{
	int fd = sys_open("/proc/self/oom_score_adj", O_WRONLY);
	cpu_set_t all;

	sys_write(fd, "0", 1);
	fd_close(fd);
	memset(&all, 0xff, sizeof(all));
	sched_setaffinity(0, sizeof(all), &all);
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	setpriority(PRIO_PROCESS, 0, 0);
}

static void raise_limits(void)
{
	static const int resources[] = { RLIMIT_NOFILE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_FSIZE,
					 RLIMIT_CPU };
	struct rlimit limit;

	for (size_t i = 0; i < ARRAY_SIZE(resources); i++)
		if (!getrlimit(resources[i], &limit))
			setrlimit(resources[i], &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static bool is_ours(int name)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool ours = !connect(fd, (const void *)&address,
			     instance_address(&own_instance, name, &address)) &&
		    instance_admits(&own_instance, fd);

	fd_close(fd);
	return ours;
}

/* Whoever binds the name is the agent. Returns the listening socket, or -1 with errno. */
static int claim_name(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	for (int name = 0; name < AGENT_NAMES; name++)
		if (is_ours(name))
			return minus_one_with(EEXIST);
	for (int name = 0; fd >= 0 && name < AGENT_NAMES; name++) {
		struct sockaddr_un address;

		/* A rival that has just bound the name needs a moment before it listens. */
		for (int try = 0; try < BIND_TRIES; try++) {
			if (!bind(fd, (const void *)&address,
				  instance_address(&own_instance, name, &address)))
				return listen(fd, SOMAXCONN) ? -1 : fd;
			if (is_ours(name))
				return minus_one_with(EEXIST);
			sys_sleep(BIND_PAUSE << try);
		}
	}
	return fd < 0 ? -1 : minus_one_with(EADDRINUSE);
}

static void on_signal(struct input *input)
{
	(void)input;
	stopping = true;
}

static int receive_signals(void)
{
	static struct input input;
	sigset_t stop;

	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGTERM);
	sigaddset(&stop, SIGHUP);
	sigprocmask(SIG_SETMASK, &stop, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGTERM, SIG_DFL);
	return loop_add(&input, signalfd(-1, &stop, SFD_CLOEXEC), on_signal);
}

static int set_up(int listener, bool on_demand)
{
	raise_limits();
	/* A client that has changed its user still reads the sysfs trees. */
	umask(022);
	commands_init();
	return receive_signals() ?: callers_init(listener, on_demand);
}

/* Returns when something is next due. */
static nanos run_timers(void)
{
	nanos due = callers_run();

	if (!ledger)
		return due;

	nanos ports_due = ports_run();
	nanos clients_due = clients_run();
	nanos mads_due = mads_run();
	nanos endpoints_due = endpoints_run();

	return MIN(MIN(MIN(due, ports_due), clients_due), MIN(mads_due, endpoints_due));
}

static void serve(bool on_demand)
{
	nanos last_needed = sys_now();

	while (!stopping) {
		nanos due = run_timers();
		bool needed = !on_demand || !ledger || clients_exist();
		nanos now = sys_now();

		if (!needed && now - last_needed >= IDLE_EXIT)
			return;
		if (!needed)
			due = MIN(due, last_needed + IDLE_EXIT);
		loop_dispatch(due == NEVER ? NEVER : due - MIN(due, now));
		if (needed)
			last_needed = sys_now();
	}
}

int agent_main(const struct instance *instance, bool on_demand)
{
	own_instance = *instance;
	if (on_demand) {
		detach();
		shed_inheritance();
	}

	int listener = claim_name();
	int err = listener < 0 ? errno : set_up(listener, on_demand);

	if (err == EEXIST)
		log_line(
			"an agent is already running for this instance and network namespace; it ends 3 s after its last program");
	else if (err)
		log_line("cannot start the agent: %s", strerror(err));
	if (err)
		return EXIT_FAILURE;

	serve(on_demand);
	/* Before the name is free, or this could remove the next agent's files. */
	trees_remove_all();
	return EXIT_SUCCESS;
}
