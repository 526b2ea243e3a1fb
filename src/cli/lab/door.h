/*
 * The way into a lab from another terminal. A command that is meant for a lab enters its
 * namespaces, and starts again there as if it had been typed on node1. The kernel lets no other
 * user do that.
 */
#pragma once
#include <stdbool.h>

/* In a lab's first process, before it builds anything: from now on it can be found. */
void door_announce(void);

/* Once the lab is built: leaves its variables for those who come in. False after a line. */
bool door_open(void);

/*
 * Takes a command's name and its words, and removes --lab from them. If the command is meant for a
 * lab that this process is not in, runs it there and never returns. Otherwise returns 0, or an exit
 * status after a line on stderr. `needs_lab` is for a command that means nothing outside one.
 */
int door_follow(char **words, bool needs_lab);

/*
 * For a command that looks both here and in a lab. Runs it silently in the only lab, unless the
 * user means an instance. Returns whether it has run and succeeded.
 */
bool door_try(char **words);

/* If that has tried nothing because there are several labs, says on stderr how to choose. */
void door_hint(void);
