/* Carrying out the agent's orders, on the progress thread. */
#pragma once

/* Takes all that have come on the socket. */
void orders_take(int fd);

/* At exit: gives the thread a moment to print the agent's last explanations. */
void orders_await(int fd);
