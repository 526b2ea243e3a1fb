/* The receiving side of UD QPs, and their multicast groups. */
#pragma once

#include "engine/state.h"

/* One QP's membership of one group, on engine.attachments. */
struct attachment {
	struct list node;
	struct in6_addr group;
	struct qp *qp;
	bool block_own; /* does not receive what it sent */
};

void datagram_receive(struct qp *qp, const struct packet *packet);
void datagram_receive_multicast(struct engine *engine, const struct packet *packet);
