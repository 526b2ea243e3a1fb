/*
 * A part of a trace: the file in which one process records its events. It is a ring of blocks, and
 * the newest take the place of the oldest. The process maps it, so it is whole after a SIGKILL too.
 */
#pragma once
#include "base/whoami.h"

/* Changes with this layout. */
#define TRACE_MAGIC 0x0165636172747275
/* The parts lie in a directory whose name is the trace's, with this after it. */
#define TRACE_PARTS_SUFFIX ".parts"
#define TRACE_PART_PREFIX "process-"
#define TRACE_BLOCK_EVENTS 127
#define BOOT_ID_SIZE 40

/* What each kind has in `number`, `value`, `length` and `detail`. All but the last three have a QP.
 */
enum trace_kind {
	/* The position, the wr_id, the length, and an enum wqe_op with its flags above it. */
	TRACE_POST,
	/* Its first packet leaves: the position, the message's name, and in `length` the peer's QP.
	 */
	TRACE_DEPARTURE,
	/* So many in `length` from a position on, signalled or not, with an enum ibv_wc_status. */
	TRACE_DONE,
	/* A message's last packet is about to be executed: in `value` the message's name. */
	TRACE_ARRIVAL,
	/* The last arrival completes a receive: its position, wr_id, length and status. */
	TRACE_RECEIVE,
	/* The program takes a completion: its position, and in `detail` whether it is a receive's.
	 */
	TRACE_POLL,
	TRACE_NO_RECEIVE, /* `detail` says whether that undoes the last arrival */
	TRACE_REFUSED,	  /* a requester hears of that: the position */
	TRACE_RESEND,	  /* the position, and in `length` how many packets go again */
	TRACE_FAULT,	  /* a packet's PSN, its delay, and in `detail` a bit for each action */
	/* The peer's QP, in `length` the enum qp_kind, and in `detail` the enum ibv_qp_state. */
	TRACE_STATE,
	/* In `detail` an enum trace_order. The QP may be 0. */
	TRACE_ORDER,
	TRACE_FAILED_VERB,  /* the errno, and in `detail` the enum fault_target */
	TRACE_CM_EVENT,	    /* the id's number, its port, the status, and librdmacm's type */
	TRACE_REGISTRATION, /* in `value` its bytes, and in `length` its microseconds up to now */
	TRACE_KINDS,
};

/* What `urnic fault` or the host has done. */
enum trace_order {
	ORDER_FAIL_QP,
	ORDER_HOLD,
	ORDER_RELEASE,
	ORDER_FAIL_DEVICE,
	ORDER_REMOVE_DEVICE,
	ORDER_PORT_DOWN,
	ORDER_PORT_UP,
	ORDERS,
};

struct trace_event {
	uint64_t ticks;
	uint64_t value;
	uint32_t subject; /* a QP's number or 0, with the kind above it */
	uint32_t number, length, detail;
};

#define TRACE_KIND_SHIFT 24
#define TRACE_FLAGS_SHIFT 8

/*
 * Both ends of a message can work out its name: the sender's QP, the PSN that follows the message,
 * and 16 bits of the sender's address, which are 0 within a host.
 */
static inline uint64_t trace_message_name(uint16_t address, uint32_t qpn, uint32_t end_psn)
{
	return (uint64_t)address << 48 | (uint64_t)qpn << 24 | (end_psn & 0xffffff);
}

#define TRACE_ADDRESS_BITS (UINT64_C(0xffff) << 48)

/* One thread fills it, until another takes it over on the ring's next lap. */
struct trace_block {
	uint64_t serial; /* counts the blocks that were taken, from 1; atomic */
	uint32_t count;	 /* of its events that are whole; released after each */
	uint32_t unused[5];
	struct trace_event events[TRACE_BLOCK_EVENTS];
};

/* One moment by both clocks. */
struct trace_moment {
	uint64_t ticks;
	nanos time;
};

/* It takes the room of one block, at the start of the file. */
struct trace_header {
	uint64_t magic; /* released once the rest is there */
	uint32_t block_count;
	int32_t pid;
	uint64_t last_serial, dropped; /* the second counts events; both are atomic */
	uint64_t network;	       /* its network namespace */
	struct whoami whoami;
	char command[64];
	/* Parts with the same two have the same ticks. */
	char boot_id[BOOT_ID_SIZE];
	uint8_t by_cycles;
	struct trace_moment first, latest;
	nanos wall_offset; /* from the monotonic clock to the wall's */
};
