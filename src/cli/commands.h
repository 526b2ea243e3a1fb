/* The commands. Each takes the words after its name, and returns an exit status. */
#pragma once

#define EXIT_USAGE 2

int command_run(char **arguments);    /* usually replaces this process with the program */
int command_env(char **arguments);    /* prints the variables that `run` would set */
int command_lab(char **arguments);    /* runs a command in a cluster that it makes */
int command_on(char **arguments);     /* runs one on another host of that cluster */
int command_stat(char **arguments);   /* shows devices, processes, QPs and connections */
int command_why(char **arguments);    /* says why a job hangs */
int command_wait(char **arguments);   /* waits for a listener */
int command_fault(char **arguments);  /* causes a fault in running programs */
int command_trace(char **arguments);  /* writes the file of --trace now */
int command_doctor(char **arguments); /* checks this host */
