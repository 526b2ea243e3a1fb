/*
 * The directories of agents that were killed with no successor, as at the end of a PID namespace.
 * An agent locks a file in its directory, so any later one can tell which are abandoned.
 */
#pragma once

#include <stdbool.h>

/* Marks a new directory as this agent's, in place of the last. Returns false with errno. */
bool leftovers_mark(const char *path);

/* Removes this user's abandoned directories from `parent`. */
void leftovers_sweep(const char *parent);

/* Whether it is a directory of this user's, and no link to one. */
bool is_own_directory(const char *path);

/* Removes it with all that it holds. */
void remove_tree(const char *path);
