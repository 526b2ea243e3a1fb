/* One RC connection between two lanes, for short stories that are told step by step. */
#pragma once

#include "machine.h"
#include "queue/cq.h"

#define DEPTH 8
#define KEY 0x100
#define WQE_WORDS 20
/* A message of this many bytes can go by reference. */
#define LARGE 32768

extern struct side {
	struct process *process;
	struct qp qp;
	struct resource resources[MIN_RESOURCES];
	struct cq cq;
	struct cqe cqes[2 * DEPTH];
	uint64_t sends[DEPTH][WQE_WORDS], recvs[DEPTH][WQE_WORDS];
} asker, server;

/* Both sides' memory, in one region where an address is an offset. */
extern struct words {
	uint64_t asker[DEPTH], server[DEPTH];
	uint8_t source[LARGE], target[LARGE], results[DEPTH][LARGE];
} words;

/* Returns the first PSN. */
uint32_t sides_begin(struct process *asking, struct process *serving);
void sides_end(void);
void side_reconnect(struct side *side, uint32_t psn);

/* The asker posts one request. */
void sides_post_one(enum wqe_op op, const void *local, const void *remote, uint32_t length);
/* Posts `count` requests, each between a word of the asker's and the same word of the server's. */
void sides_post(enum wqe_op op, uint32_t count);

void side_run(const struct side *side);
/* Takes all its completions. */
uint32_t side_successes(struct side *side);
