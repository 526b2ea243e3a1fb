/* The command line. A setting's option becomes its variable, and a command may have more options.
 */
#pragma once
#include <stdio.h>

#include "abi/settings.h"

/* An option of one command. A list of them ends with an empty one. */
struct own_option {
	const char *option;   /* without its two dashes */
	const char *argument; /* what its value is called; NULL for a switch */
	const char **value;   /* is set if the option is given; a switch that is off gives NULL */
	bool repeats;	      /* later uses add to a list, with commas */
};

/*
 * Takes the options at the start; `own` may be NULL. Returns the words that follow them, or NULL
 * after a line on stderr.
 */
char **options_take(char **words, const struct own_option *own);

/*
 * For a command that starts no program. Removes its own options, --instance and --group from
 * anywhere among the words, and ignores the settings that are for a program. Returns false after a
 * line on stderr.
 */
bool options_pick(char **words, const struct own_option *own);

/* As settings_get(), but the command's own lines stay on stderr. */
const struct settings *options_settings(void);

/* One line for each setting, for --help. */
void options_print(FILE *to);

/* Sets a variable to two texts, with the separator between them if neither is empty. */
void set_joined(const char *variable, const char *first, const char *separator, const char *second);

/* If the options include `--card list`, prints that list and returns true. */
bool options_list_cards(char **words);
