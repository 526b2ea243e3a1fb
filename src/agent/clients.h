/* The agent's clients, and their requests. */
#pragma once

#include "agent/state.h"

/* Answers a hello. Takes over the socket, and the pidfd out of `fds` if it has one. */
void client_admit(int fd, struct message *message, struct fd_list *fds);

void clients_restore(void);

/* Removes absent clients that have ended. Returns when it is next due. */
nanos clients_run(void);

/* Whether any process needs the agent. */
bool clients_exist(void);

/* 0 if the process is in a PID namespace that the agent cannot see. */
pid_t client_pid(const struct client *client);
