/*
 * What the stuck programs share. Each is built with kit.c, and starts its own ranks, as in
 *
 *     cc no_receive.c kit.c -libverbs -lrdmacm
 *     urnic run --timeout 1s -- ./a.out
 *     urnic lab --hosts 3 --timeout 1s -- ./a.out
 *
 * With the argument `patient`, its QPs have no timeout, so a request waits where it would fail.
 * docs/debugging.md lists the programs.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define DEPTH 16
#define SIZE 4096

/* The program itself, as each rank runs it. */
void run_rank(void);
/* How many it has, unless WORLD_SIZE says otherwise. */
extern int ranks;

extern int rank;
extern const char *argument; /* or "" */

/* A rank has one CQ, with a channel, for all its QPs. */
extern struct ibv_context *context;
extern struct ibv_comp_channel *channel;
extern struct ibv_cq *cq;

struct connection {
	struct ibv_qp *qp;
	struct ibv_qp_attr attr; /* right for the peer's QP, until a program spoils them */
};

/* Tells that rank a QP's number, and returns the one that it has told. */
uint32_t swap_numbers(int peer, uint32_t qpn);
/* Makes a QP in INIT, and swaps addresses with that rank. */
struct connection meet(int peer);
/* Takes it to RTS. */
struct ibv_qp *bring_up(struct connection connection);
struct ibv_qp *connect_to(int peer);

/* Returns an errno. A request has SIZE bytes, and a WRITE a bad rkey. */
int post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned int flags);
void post_send(struct ibv_qp *qp);
void post_receive(struct ibv_qp *qp);

/* Polls until there is a completion. It overlooks an error, as too many programs do. */
void await_completion(void);
/* Sleeps in ibv_get_cq_event(), and does not acknowledge the event. */
void await_event(void);

/* Ranks 0 and 1 call these. Rank 1 listens, and rank 0 begins to connect. */
struct rdma_cm_id *cm_begin(void);
/* Takes and acknowledges the next event of the id's channel, and returns whose it was. */
struct rdma_cm_id *cm_await(struct rdma_cm_id *id, enum rdma_cm_event_type type);
void cm_create_qp(struct rdma_cm_id *id);

void barrier(void);
/* Runs `urnic fault` with these words. */
void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool in_lab(void);

/* Each rank says once that it has come to where it will stay. The launcher then prints a line. */
void arrive(void);
/* These two arrive, and never return. */
_Noreturn void poll_for_ever(void);
_Noreturn void sleep_for_ever(void);

/* Ends the rank with a message, unless the step has worked. */
#define must(worked) ((worked) ? (void)0 : give_up(#worked))
_Noreturn void give_up(const char *step);
