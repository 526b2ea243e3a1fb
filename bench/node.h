/* What the benchmark's verbs programs share: processes with RC QPs to each other. */
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>

#define MAX_QPS 10000
#define MAX_RANKS 32
#define DEPTH 16 /* of each receive queue */

extern struct ibv_context *context;
extern struct ibv_pd *pd;

/* Where forked processes post their numbers. */
extern struct roster {
	pthread_barrier_t barrier;
	uint32_t rkeys[MAX_RANKS];
	uint32_t qpns[MAX_RANKS][MAX_QPS];
} * roster;

/* QPs that share one CQ and one region. */
struct node {
	struct ibv_comp_channel *channel; /* may be set before open_node() */
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qps[MAX_QPS];
	int count;
};

void open_device(void);
/* Opens the device in each process. Returns the rank; the caller is 0. */
int fork_ranks(int ranks);
/* Waits for all ranks. */
void meet(void);

void open_node(struct node *node, int count, uint32_t depth, char *memory, size_t size);
/* Posts the node's numbers, and waits until all ranks have. */
void publish(const struct node *node, int rank);
void connect_qp(struct ibv_qp *qp, uint32_t peer);
