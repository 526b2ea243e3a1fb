/* The agent's clients, and their requests. */
#pragma once

#include "agent/state.h"

void clients_init(int board_fd);

/* Takes over a connected socket. */
void client_add(int fd);

bool clients_exist(void);

/* 0 if the process is in a PID namespace that the agent cannot see. */
pid_t client_pid(const struct client *client);
