/* The library's path, in a form that LD_PRELOAD can carry. */
#pragma once

#include <limits.h>

#include "base/base.h"

/* Ends a message about a library for which preload_path() has failed. */
#define PRELOAD_REMEDY                                                                          \
	"LD_PRELOAD cannot carry that path, and no link to it can be made; set XDG_CACHE_HOME " \
	"to a writable directory without spaces and colons"

/*
 * Gives the real path `library` itself, or else a link to it, which it makes in a directory that
 * only this user can change. Returns false if there is no place for one.
 */
bool preload_path(const char *library, char path[PATH_MAX]);
