/* Opening and closing a context. */
#pragma once

#include "objects/context.h"

struct context_plan {
	size_t room;	       /* for the front end's handle, behind the context */
	uint32_t device, life; /* see client/plugs.h */
	/* Another context's table and its descriptor, or NULL. They stay the caller's on failure.
	 */
	struct share_table *imported;
	int imported_fd;
};

/* Returns NULL with errno. */
struct context *context_open(const struct context_plan *plan);
/* Its memory lasts until the program has destroyed the last of its objects. */
void context_close(struct context *context);
