/*
 * Two QPs of one process, for tests against the public verbs API alone. They run on any device:
 * TEST_GID picks the GID, and urnic's options pick the link.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

#define BUFFER_SIZE (1 << 20)
#define DEPTH 64
#define QKEY 0x11223344
#define GRH 40
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS)

struct end {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t *buffer;
};

/* A test may change `init` and `attr` before it calls open_pair(). */
extern struct rig {
	struct ibv_context *context;
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_qp_init_attr_ex init;
	struct ibv_qp_attr attr;
} rig;

/* `a` starts full of a pattern and `b` of zeros. Each has one CQ for both queues. */
extern struct end a, b;

double seconds(void);
void fill(uint8_t *bytes, size_t size, unsigned int seed);
bool all_zero(const uint8_t *bytes, size_t size);

void rig_open(void);
void create_qp(struct end *end);
/* The attributes that the step into `state` needs. */
int mask_for(enum ibv_qp_type type, enum ibv_qp_state state);
int move_to(struct ibv_qp *qp, enum ibv_qp_state state);
/* From RESET up to `state`. */
void bring_up(struct ibv_qp *qp, uint32_t peer, enum ibv_qp_state state);
void open_pair(void);
/* Resets both, and connects them again with the rig's current attributes. */
void reconnect(void);
enum ibv_qp_state state_of(struct ibv_qp *qp);
struct ibv_ah *make_ah(void);

/* open_pair() with these send_ops_flags. Returns a's QP, set to signal its requests. */
struct ibv_qp_ex *open_extended(uint64_t ops);
/* Gives the current ibv_wr_*() request that part of a's buffer. */
void with_data(struct ibv_qp_ex *qp, size_t offset, uint32_t length);

struct ibv_sge span(const struct end *end, size_t offset, uint32_t length);

/* A signalled request of `a` for `b`'s buffer. Its wr_id is 1. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge, size_t remote_offset);
int post(struct ibv_qp *qp, struct ibv_send_wr wr);
/* The same offset at both ends. */
void post_op(enum ibv_wr_opcode opcode, size_t offset, uint32_t length);
int post_recv(struct ibv_qp *qp, uint64_t wr_id, struct ibv_sge sge);

struct ibv_wc next_wc(struct ibv_cq *cq);
#define expect(cq, wanted)                                                                     \
	({                                                                                     \
		struct ibv_wc wc_ = next_wc(cq);                                               \
		assert_string_equal(ibv_wc_status_str(wc_.status), ibv_wc_status_str(wanted)); \
		wc_;                                                                           \
	})
#define done(cq) expect(cq, IBV_WC_SUCCESS)

/* Makes these pages a hole that faults, under any region that they are in. */
void make_hole(void *pages, size_t size);

/* Whether nothing completes for a moment. */
bool stays_empty(struct ibv_cq *cq);
bool readable(int fd, int milliseconds);
/* Takes and acknowledges the next asynchronous event. */
void expect_event(enum ibv_event_type type, const void *object);

/* One of urnic's counters, by its path under the port. */
unsigned long read_counter(const char *name);
bool on_udp(void);
