/*
 * What the racy programs share. Each is built with kit.c, as in
 *
 *     cc reused_buffer.c kit.c -libverbs
 *
 * and run as `./a.out racy` or `./a.out correct`. It exits with 1 if it has seen wrong data.
 * docs/races.md describes them.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#define SIZE 1024
#define WORDS (SIZE / sizeof(uint64_t))

/* Both ends of a connection are in this process. Each QP has CQs of its own. */
struct connection {
	struct ibv_qp *sender, *receiver;
};

extern struct connection first, second;

/* Each has four times SIZE bytes. `relaxed` is registered with IBV_ACCESS_RELAXED_ORDERING. */
extern uint64_t *local, *remote, *relaxed;

/* The program itself. `value` is new in each round. Returns whether the data was right. */
bool run_round(uint64_t value, bool correct);

/* Posts a request with one buffer. `target` is NULL for a SEND. A FETCH_AND_ADD adds 1. */
void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned int flags, void *buffer,
	  uint32_t size, void *target);
void post_receive(struct ibv_qp *qp, void *buffer, uint32_t size);

/* Polls once, and returns whether there was a completion. */
bool poll_once(struct ibv_cq *cq);
void await_send(struct ibv_qp *qp);
void await_receive(struct ibv_qp *qp);
/* Watches memory. */
void await_value(const uint64_t *word, uint64_t value);

/* Takes a connection through RESET, and makes it anew. */
void reconnect(const struct connection *connection);

/* These work on SIZE bytes. */
void fill(uint64_t *buffer, uint64_t value);
bool holds(const uint64_t *buffer, uint64_t value);
