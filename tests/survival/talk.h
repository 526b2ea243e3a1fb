/* Checked messages over a connection on 127.0.0.1. A wrong one ends the process. */
#pragma once

#include <rdma/rdma_verbs.h>
#include <stdbool.h>

/* The longest messages are large enough to be copied straight between the processes. */
#define WORDS 300000

/* One end. Its messages depend on the token, so that one which strays is seen as wrong. */
struct talk {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	uint32_t token;
	uint32_t in[WORDS], out[WORDS];
};

/* `flags` is RAI_PASSIVE for a listener. Returns NULL if it fails. */
struct rdma_cm_id *make_endpoint(int port, int flags);

/* Each of these returns false if the connection fails or ends. */

/* Connects, and offers the token. */
bool call(struct talk *talk, int port);
/* Accepts the request in `id`, and takes its token. */
bool pick_up(struct talk *talk);
/* The key decides the message's length and content. */
bool say(struct talk *talk, uint32_t key);
bool hear(struct talk *talk, uint32_t key);

void hang_up(struct talk *talk);
