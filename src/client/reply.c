/* Waits for the agent's reply, and deals with an agent that sends none. */
#include "client/reply.h"

#include <poll.h>
#include <signal.h>

#include "base/log.h"
#include "base/sys.h"
#include "client/spawn.h"

/* Waits are counted in periods, so that the time does not count for which we were stopped too. */
#define PERIOD (500 * MILLISECOND)
#define PERIODS_TO_CONTINUE 2
#define PERIODS_TO_COMPLAIN 20
/* Giving up would end the session, and with it the process's QPs. */
#define PERIODS_FOR_A_SESSION 60

/* The last wait was in vain. A program may ask for its device many times before it gives up. */
static bool agent_is_frozen;

/* 0 if it is in a PID namespace that we cannot see. */
static pid_t agent_pid(int socket)
{
	struct ucred agent = { 0 };

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &agent, &(socklen_t){ sizeof(agent) });
	return agent.pid;
}

bool readable_within(int socket, nanos time)
{
	for (nanos end = sys_now() + time, now; (now = sys_now()) < end;)
		if (sys_wait(socket, POLLIN, end - now))
			return true;
	return false;
}

static bool await_reply(int socket, bool has_session)
{
	int limit = has_session ? PERIODS_FOR_A_SESSION : PERIODS_TO_COMPLAIN;

	if (!has_session && load_relaxed(&agent_is_frozen))
		limit = 1;
	for (int period = 1; !readable_within(socket, PERIOD); period++) {
		pid_t pid = agent_pid(socket);

		/* It serves every job, and does nothing for the one that was meant to be stopped.
		 */
		if (period % PERIODS_TO_CONTINUE == 0 && pid && !spawn_may_be_fatal())
			kill(pid, SIGCONT);
		if (period == PERIODS_TO_COMPLAIN)
			complain(
				"the agent has not answered for 10 s; if it is paused with another job's container or cgroup, "
				"resume that, or give each job its own agent with --isolate");
		if (period == limit)
			return false;
	}
	return true;
}

int reply_receive(int socket, struct message *reply, struct fd_list *fds, bool has_session)
{
	bool came = await_reply(socket, has_session);

	store_relaxed(&agent_is_frozen, !came);
	return came ? message_receive(socket, reply, fds, 0) : EAGAIN;
}
