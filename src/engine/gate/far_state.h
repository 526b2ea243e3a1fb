/*
 * What the gates keep for far memory (memory/gpu/bus.h). Once a process has any, all its QPs are
 * gated.
 *
 * A write to far memory is over only when it has landed. So it leaves a step in its QP's line, and
 * whatever would tell of it waits behind that: completions, the ACK, and later responses. A read is
 * begun ahead of need, and its sender waits until the bytes are in a block.
 */
#pragma once

#include "engine/atomic.h"
#include "engine/gate/gate.h"
#include "memory/gpu/bus.h"

/* With so many in use, no new request begins. The rest are for those that have begun. */
#define FAR_STEPS_ENOUGH (1U << 15)
#define MAX_FAR_STEPS (1U << 18)
#define FAR_TICK (2 * MILLISECOND)

enum far_step_kind {
	/* A peer's requests. `number` is the PSN of the first packet. */
	FAR_WRITE,
	FAR_RECEIVE,
	FAR_ATOMIC,
	/* Our own. `number` is the position in the send queue. */
	FAR_RESPONSE,
	FAR_COPY,
	/* These only wait. */
	FAR_BARRIER,
	FAR_COMPLETION, /* `number` is the send queue's tail at the time */
};

struct far_step {
	struct list node;
	struct bus_job job;
	uint8_t kind; /* enum far_step_kind */
	bool stale;   /* its connection has ended, so nothing is sent for it */
	uint32_t number;
	uint32_t msn; /* the responder's at the time, which tells its messages apart */
	union {
		struct {
			struct completion_sink *sink;
			struct cqe cqe;
			completion_delivery *deliver;
		} completion;
		struct {
			struct packet packet;
			uint8_t payload[MASKS_SIZE];
		} atomic;
	};
};

/* The blocks that one of a QP's senders has, in the order in which it needs them. */
struct far_reader {
	struct list blocks;
	uint32_t count;
	uint32_t idle_ticks; /* since it last took bytes */
	bool waits;	     /* it is to be woken when the bus moves */
};

/* One QP's. It outlives a reset, since an XRC or DC responder is reset without waiting. */
struct far_gate {
	struct list node;  /* in far_engine.waiting, while anything here depends on the bus */
	struct list steps; /* the oldest first */
	uint32_t requests,
		responses; /* how many of those are a peer's and not stale, and our own */
	uint32_t chain;
	uint32_t told_psn; /* plus 1: an ACK has said that all before it have landed */
	struct far_reader sends, replies;
	uint32_t copied;  /* the bytes of the next WQE, a copy, that are on the bus */
	bool copy_failed; /* and whether some of those did not land */
	bool closing;	  /* a verb waits for its steps, so it begins no write */
	bool detached;	  /* --hostile lets the WRITE that is arriving end before it lands */
};

/* One engine's. Only the pages that are reached cost memory. */
struct far_engine {
	struct bus *bus;
	struct engine *engine;
	const struct far_calls *calls;
	bool awaits_bus;     /* `waiting` is not empty; the copier reads it without the lock */
	bool closing;	     /* as in struct far_gate, for all QPs */
	struct list waiting; /* of struct far_gate */
	struct timer tick;   /* goes while there are any */
	uint64_t seen_landed;
	uint32_t stuck_ticks; /* for which the bus has had work, and finished none */
	struct list spare_steps;
	uint32_t steps_taken; /* now */
	uint32_t steps_used;  /* no entry past this was ever taken */
	struct far_step step_pool[MAX_FAR_STEPS];
};
