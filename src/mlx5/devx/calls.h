/* Running a command for one of libmlx5's calls. */
#pragma once
#include "mlx5/devx/command.h"

/* Which calls take a command. */
enum call {
	CALL_GENERAL,
	CALL_CREATE,
	CALL_MODIFY,
	CALL_QUERY
};

/* The program's command, and its room for the answer. */
struct mailbox {
	const void *in;
	size_t in_length;
	void *out;
	size_t out_length;
};

/*
 * `*object` is the one to change or to query, and gets the one that was made. Returns 0, EREMOTEIO
 * if the answer has a status and a syndrome, or another errno.
 */
int devx_call(enum call call, struct context *context, struct object **object, struct mailbox box);
