/* --check on objects: where each came from, and what is left undone when it or the program ends. */
#pragma once
#include "verbs/objects.h"

/* Each is called only while `checking`. */

/* Names the verb and the place in the program that is calling it. The caller frees it; may be NULL.
 */
char *check_origin(const char *verb);

void check_context_closing(struct context *context);

/* Before a destruction that would wait for the event's acknowledgement. */
void check_acknowledged(const struct object *object, const struct event *event);

/* Before a deregistration. */
void check_unused(const struct mr *mr);
