/* Finding the program to run, and making sure that it can take the preloaded library. */
#pragma once
#include <stdbool.h>

/* The exit statuses of env(1). */
#define EXIT_OURS 125 /* urnic itself failed */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* Whether it can be found, as execvp() would. */
bool program_exists(const char *name);

/* Replaces this process. Returns only on failure, with an exit status, after a line on stderr. */
int program_exec(char **arguments);

/* The same, even for a program that takes no preload. */
int program_exec_any(char **arguments);
