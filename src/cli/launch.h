/* `urnic run` and `urnic env`. Each takes the words after its name, and returns an exit status. */
#pragma once

#include <stdio.h>

int command_run(char **arguments);
int command_env(char **arguments);

void print_options(FILE *to);
