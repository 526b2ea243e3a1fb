/* The commands. Each takes the words after its name, and returns an exit status. */
#pragma once

#define EXIT_USAGE 2

int command_run(char **arguments);
int command_env(char **arguments);
int command_stat(char **arguments);
int command_fault(char **arguments);
int command_doctor(char **arguments);
