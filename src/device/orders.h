/* Carrying out the agent's orders, on the progress thread. */
#pragma once

/* Takes all that have come on the socket. */
void orders_take(int fd);

/* Gives the thread a moment to print the explanations that the agent has sent. */
void orders_await(int fd);
