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

/* A datagram that cannot be taken is dropped and counted. */
void datagram_receive(struct qp *qp, const struct packet *packet);
/* Gives it to each QP that is attached to its group. */
void datagram_receive_multicast(struct engine *engine, const struct packet *packet);
