/*
 * Reads the dynamic sections of loaded objects. The hooks on dlsym() cannot ask dlsym(), and run
 * while sanitizers start, so nothing here calls a function that those intercept.
 */
#pragma once

#include <link.h>

#include "base/base.h"

/* The object that holds an address, or NULL. */
struct link_map *object_at(const void *address);

/*
 * A function that the object itself exports, or NULL. A NULL `version` asks for the default one,
 * and a function without a version answers to any.
 */
void *object_function(const struct link_map *object, const char *name, const char *version);

/* Whether a name in the object's DT_SONAME or DT_NEEDED entries, by `tag`, begins with `stem`. */
bool object_names(const struct link_map *object, int tag, const char *stem);

static inline bool begins_with(const char *text, const char *stem)
{
	while (*stem && *text == *stem)
		text++, stem++;
	return !*stem;
}
