/*
 * Under --strict and --check, a destroyed object keeps its memory for a while, and belongs to a
 * context whose verbs only name the mistake. So the hot path needs no check of its own.
 */
#pragma once

#include <infiniband/verbs.h>

struct object;

/* Whenever a context is opened. The first one lends its verbs. */
void destroyed_init(const struct verbs_context *opened);

/* Takes the place of freeing the object, which is then on no list. */
void destroyed_keep_object(struct object *object);
/* The same for other memory of malloc(). */
void destroyed_keep(void *memory);

/* What a destroyed object has for its context. */
struct ibv_context *destroyed_context(void);

/* These two name the mistake and return EINVAL if the object is destroyed, and otherwise 0. */
int destroyed_check(const struct object *object, const char *action);
int destroyed_check_context(const struct ibv_context *context);
