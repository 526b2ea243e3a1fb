/* XRC domains. abi/xrc_target.h says how processes share them, and the receive QPs in them. */
#pragma once

#include "objects/object.h"

struct xrcd {
	struct object object;
	uint32_t domain; /* its number, the same in every process; 0 until it is open */
	/* One of these holds its file, so that no other file gets that inode. */
	int path_fd;
	void *mapping;
	struct lane *lane; /* that holds the domain, and all that is in it */
};

/* Opens the domain of a file, with the flags of open(). With an `fd` of -1, it makes a private one.
 */
struct xrcd *xrcd_open(struct builder builder, int fd, int flags);

/* Whether `verb` can make an object in this domain, which may be NULL. */
int xrcd_check(const char *verb, const struct context *context, const struct xrcd *xrcd);
