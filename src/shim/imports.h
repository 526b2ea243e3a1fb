/*
 * Leads the calls of objects that are linked to a library to hooks, without an export of ours. An
 * export would also answer a weak reference, and take the place of a variable of the same name.
 */
#pragma once

#include "base/base.h"

struct redirection {
	const char *library; /* the stem of its name */
	bool (*may_hook)(const char *name);
	void *(*hook_for)(const char *name, void *function); /* NULL for none */
	unsigned long long loads; /* the process's count when it was last done; atomic */
};

/* Binds anew the imports of what is loaded now, as the loader would have for a preloaded hook. */
void redirect_imports(struct redirection *redirection);

/* What the object with this path would bind the name to, or NULL. It leaves no dlerror(). */
void *binding_of(const char *path, const char *name);
