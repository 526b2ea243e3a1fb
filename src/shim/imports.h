/*
 * Leads the calls of objects that are linked to a library to hooks, without an export of ours. An
 * export would also answer a weak reference, and take the place of a variable of the same name.
 *
 * Nothing here calls dlopen(), which may run constructors even for an object that is loaded, or
 * waits for a constructor, which may be waiting for the caller.
 */
#pragma once

#include "base/base.h"

struct redirection {
	bool (*may_hook)(const char *name);
	void *(*hook_for)(const char *name, void *function); /* NULL for none */
	unsigned long long loads; /* the process's count when it was last done; atomic */
};

/* Binds anew the imports of what is loaded now, as the loader would have for a preloaded hook. */
void redirect_imports(struct redirection *redirection);

/* NULL unless just one object defines that function, so that no lookup can find another. */
void *sole_definition(const char *name);

/* Whether this is the function of that name in a library whose DT_SONAME begins with `stem`. */
bool library_defines(const char *stem, const char *name, const void *function);
