/* --check on objects: where each came from, and what is left undone when it or the program ends. */
#pragma once

#include "objects/mr.h"

/* Before each context is opened. It sets the `inspector`, if anybody wants one. */
void check_init(void);

/* While `checking`: before a context is closed, and before a deregistration. */
void check_context_closing(struct context *context);
void check_unused(const struct mr *mr);
