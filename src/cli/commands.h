/* The commands. Each takes the words after its name, and returns an exit status. */
#pragma once

#define EXIT_USAGE 2

int command_run(char **arguments);    /* returns only if it cannot execute the program */
int command_env(char **arguments);    /* prints the variables that `run` would set */
int command_stat(char **arguments);   /* shows devices, processes and QPs */
int command_fault(char **arguments);  /* causes a fault in running programs */
int command_doctor(char **arguments); /* checks this host */
