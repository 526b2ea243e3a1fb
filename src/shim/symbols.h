/*
 * Reads the dynamic sections of loaded objects. The hooks on dlsym() cannot ask dlsym(), and run
 * while sanitizers start, so nothing here calls a function that those intercept.
 */
#pragma once

#include <link.h>

#include "base/base.h"

/* The object that holds an address, or NULL. */
struct link_map *object_at(const void *address);

/* An entry of its dynamic section, as a number or as an address. 0 or NULL if it has none. */
uint64_t object_value(const struct link_map *object, int tag);
const void *object_table(const struct link_map *object, int tag);

/*
 * A function that the object itself exports, or NULL. A NULL `version` asks for the default one,
 * and a function without a version answers to any.
 */
void *object_function(const struct link_map *object, const char *name, const char *version);

/* Whether a name in the object's DT_SONAME or DT_NEEDED entries, by `tag`, begins with `stem`. */
bool object_names(const struct link_map *object, int tag, const char *stem);

/* Whether a library whose DT_SONAME begins with `stem` is loaded. */
bool library_is_loaded(const char *stem);

/* This library. */
const struct link_map *own_object(void);

/* Finds the definition that one of our hooks hides, and stores it in *cache. */
void *hidden_function(const char *name, void **cache);

/* HIDDEN(name) is that function, in a file that has DECLARE_HIDDEN(name). */
#define DECLARE_HIDDEN(name) static void *hidden_##name
#define HIDDEN(name)                                                 \
	((__typeof__(name) *)(likely(load_relaxed(&hidden_##name))   \
				      ? load_relaxed(&hidden_##name) \
				      : hidden_function(#name, &hidden_##name)))

static inline bool begins_with(const char *text, const char *stem)
{
	while (*stem && *text == *stem)
		text++, stem++;
	return !*stem;
}
