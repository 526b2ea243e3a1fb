/* A client's socket for what the agent says unasked. A client that does not read delays nobody. */
#pragma once

#include "abi/protocol.h"
#include "agent/core/loop.h"
#include "base/list.h"

struct outbox {
	struct input socket; /* our end; closed until the client asks for its own */
	struct list waiting; /* messages that did not fit into the socket, oldest first */
};

void outbox_init(struct outbox *outbox);
/* Returns the client's end, or -1 with errno. */
int outbox_open(struct outbox *outbox);
/* A closed outbox drops the message. */
void outbox_send(struct outbox *outbox, const struct message *message);
void outbox_close(struct outbox *outbox);
