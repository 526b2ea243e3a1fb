/* Finding the agent, and telling it what this process is. */
#pragma once

#include "control/protocol.h"

struct session {
	int socket; /* hangs up when the agent dies */
	int board_fd;
	int wake_fd; /* how peers wake this process's progress thread */
};

bool agent_runs(void);

/*
 * `capture_fd` may be -1. Returns 0 or an errno: ECONNRESET if there is no agent yet, or it was
 * just leaving.
 */
int greet_agent(const struct settings *settings, int capture_fd, struct session *session);
