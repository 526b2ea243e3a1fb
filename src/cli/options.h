/* The options that `run`, `env` and `doctor` share. */
#pragma once
#include <stdbool.h>
#include <stdio.h>

/*
 * Turns options into variables. Returns the words that follow them, or NULL after a line on stderr.
 */
char **options_take(char **words);
/* One line for each option, for --help. */
void options_print(FILE *to);

/* Sets a variable to two texts, with the separator between them if neither is empty. */
void set_joined(const char *variable, const char *first, const char *separator, const char *second);

/* If the options include `--card list`, prints that list and returns true. */
bool options_list_cards(char **words);
