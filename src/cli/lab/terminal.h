/*
 * A shell takes the terminal for its jobs, and at its end gives it back to the process group that
 * had it. In a lab it cannot, because that group has no number in the lab's PID namespace.
 */
#pragma once
#include <stdbool.h>

/* Whether the command is a shell that needs terminal_take(). An empty one is the user's shell. */
bool terminal_is_for(char **command);

/* Opens the terminal if this process is in its foreground. Otherwise returns -1. */
int terminal_open(void);

/*
 * Makes this process a group of its own, in the foreground, so that a shell has one to go back to.
 * Without that, dash exits with 2. Does nothing where a shell would not be interactive.
 */
void terminal_take(int terminal);

/* After the lab: returns to the foreground, if the group that is there has ended. */
void terminal_take_back(int terminal);
