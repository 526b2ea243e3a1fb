/* A client's socket for what the agent says unasked. A client that does not read delays nobody. */
#pragma once

#include "abi/protocol.h"
#include "agent/watch.h"
#include "base/list.h"

struct outbox {
	struct watch socket;
	struct list waiting;
};

void outbox_init(struct outbox *outbox);
/* Returns the client's end, or -1 with errno. */
int outbox_open(struct outbox *outbox);
void outbox_send(struct outbox *outbox, const struct message *message);
void outbox_close(struct outbox *outbox);
