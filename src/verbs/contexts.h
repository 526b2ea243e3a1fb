/* The open contexts, and what fork() needs of them. */
#pragma once
#include "verbs/objects.h"

/* Under `contexts_lock`, whose rank is RANK_CONTEXTS. */
extern struct list open_contexts;
extern struct lock contexts_lock;

/* A queue is also resized under this lock, so that a forked child never finds it half moved. */
void contexts_take_lock(void);
void contexts_release_lock(void);

void contexts_add(struct context *context);
void contexts_remove(struct context *context);
