/* What the command does for --gpudirect, before the program starts. */
#pragma once

#include <stdbool.h>

/* The variables that it may set, for `urnic env`. Ends with NULL. */
extern const char *const gpudirect_variables[];

/* Before the settings are read. Returns false after a line on stderr. */
bool gpudirect_resolve(void);
