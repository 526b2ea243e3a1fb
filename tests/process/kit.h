/*
 * Verbs for tests that fork, cancel and kill. Unlike cmocka's assertions, require() works in any
 * thread and any child: it says what failed, and ends the process.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long anything may take before it counts as hanging. */
#define PATIENCE_SECONDS 60
#define EVERY_RIGHT                                                                  \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define QUEUE_DEPTH 16

__attribute__((noreturn)) void requirement_failed(const char *file, int line, const char *text);

#define require(condition) \
	((condition) ? (void)0 : requirement_failed(__FILE__, __LINE__, #condition))

/* Naps until the condition holds. */
#define await(condition)                                                 \
	for (double began_ = clock_seconds(); !(condition); usleep(200)) \
		if (clock_seconds() - began_ > PATIENCE_SECONDS)         \
	requirement_failed(__FILE__, __LINE__, "in time: " #condition)

double clock_seconds(void);

/* Bytes that depend on the key and on their place. */
void write_pattern(uint8_t *bytes, size_t size, uint32_t key);
bool has_pattern(const uint8_t *bytes, size_t size, uint32_t key);

/* Zeroed memory that children share. */
void *shared_memory(size_t size);

/* Runs the function in a child, which exits with 0 after it and does not outlive this thread. */
pid_t start_child(void (*function)(void));
/* Returns the wait status. A child that hangs is killed, once its stacks are printed. */
int await_child(pid_t child);

/* A cmocka test whose body runs in a child, which begins without a device. */
#define CHILD_TEST(name)                                           \
	static void child_##name(void);                            \
	TEST(name)                                                 \
	{                                                          \
		assert_ok(await_child(start_child(child_##name))); \
	}                                                          \
	static void child_##name(void)

int count_descriptors(pid_t pid);
/* This process's threads whose name begins with "urnic". */
int count_urnic_threads(void);
/* Returns a full socket. A thread of urnic's holds the next reply until that is closed. */
int leave_netlink_reply_unread(void);
/* The agent of the test's own network namespace, or 0 if none runs. */
pid_t agent_pid(void);
bool is_stopped(pid_t pid);
bool on_network(void);

/* Opens the first device. The PD leads to its context. */
struct ibv_pd *open_pd(void);
void close_pd(struct ibv_pd *pd);

/* An RC QP that also takes the ibv_wr_*() calls. */
struct ibv_qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq);
/* From any state to RTS. `timeout` is the exponent that ibv_modify_qp() takes. */
void connect_qp(struct ibv_qp *qp, uint32_t peer, uint8_t timeout);
/* The same, for a peer that may be on another host. */
struct far_end {
	union ibv_gid gid;
	uint32_t qpn;
	uint8_t timeout, retry_cnt;
};
void connect_qp_to(struct ibv_qp *qp, struct far_end peer);
/* 1.07 s. On the network, a peer needs a core before it can acknowledge. */
#define BUSY_HOST_TIMEOUT 18

/* Each returns 0 or an errno. Sends are signalled. */
int post_send(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *mr, void *bytes, size_t size);
int post_receive(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *mr, void *bytes,
		 size_t size);
struct ibv_wc await_completion(struct ibv_cq *cq);

#define LOOP_BYTES 20000

/* Two QPs that are connected to each other, on one CQ with a channel. */
struct loop {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *sender, *receiver;
	struct ibv_mr *mr;
	uint8_t out[LOOP_BYTES], in[LOOP_BYTES];
};

struct loop *open_loop(struct ibv_pd *pd);
/* Sends a message, and checks what arrives. */
void use_loop(struct loop *loop);
void close_loop(struct loop *loop);
/* All three. */
void check_traffic(struct ibv_pd *pd);
