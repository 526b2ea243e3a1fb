/* The agent's clients, and their requests. */
#pragma once

#include "agent/state.h"

void clients_init(int board_fd);

/* Takes over a connected socket. */
void client_add(int fd);

bool clients_exist(void);
