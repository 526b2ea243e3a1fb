/*
 * Queues in a ConnectX's own layout, which the program writes and reads without calling urnic.
 *
 * Each is an addition to an ordinary object (objects/object.h). Its entries are translated into
 * that object's WQEs, so the engine treats them as it treats any other. A DevX object has its ring
 * from the start, in the program's memory. An object of the verbs gets one from mlx5dv_init_obj().
 *
 * A send ring is made of blocks of 64 bytes. An entry is made of segments of 16 bytes, takes whole
 * blocks, and may wrap round the ring's end. The doorbell record counts blocks, in 16 bits.
 */
#pragma once
#include <infiniband/mlx5dv.h>

#include "mlx5/doorbells.h"
#include "mlx5/mirror.h"
#include "objects/qp_state.h"

#define SEGMENT_BYTES 16
#define BLOCK_BYTES MLX5_SEND_WQE_BB
#define MAX_SEGMENTS 63
/* What a data segment's byte_count of 0 stands for. */
#define LONGEST_SEGMENT (1U << 31)
#define MAX_ENTRY_BYTES 1024
/* The numbers of QPs, CQs and the like have 24 bits. */
#define NUMBER_MASK 0xffffffU

/* Opcodes that mlx5dv.h lacks. */
#define OPCODE_WAIT 0x0f
#define OPCODE_DUMP 0x23

/* What a ring stands on: pages of our own, or blocks of user memory that must outlast it. */
struct ring_memory {
	void *pages;
	size_t size;
	struct object *umems[2]; /* the entries', and the record's */
	struct mirror *mirror;	 /* NULL unless one of those lies in GPU memory */
};

/* What is kept of a request until its completion is written. */
struct sent {
	uint32_t sum;	  /* of its bytes, for --check */
	uint16_t counter; /* of its first block */
	uint8_t opcode;
	uint8_t blocks; /* 0 if it has no bytes in the ring */
};

/* Under its lane's lock, but for what is fixed. */
struct ring_qp {
	struct addition addition;
	struct doorbell doorbell;
	struct qp_object *qp;
	const struct cq_object *send_cq; /* NULL if it sends nothing */
	struct ring_memory memory;
	uint32_t user_index; /* for its completions */
	struct span record, sends, receives;
	uint32_t blocks, receive_count; /* each a power of two, or 0 */
	uint32_t receive_stride;	/* in bytes */

	/* Taken before any other lock, by whoever writes WQEs: the doorbell thread, or a verb. */
	struct lock posting;
	/* The counts of the doorbell record, as far as they have been taken in. Atomic. */
	uint16_t sends_taken, receives_taken;
	/* The positions in the QP's own queues up to which those counts go. */
	uint32_t sends_counted, receives_counted;
	struct sent *sent;    /* `blocks` of them, by position */
	bool has_old_entries; /* from before a RESET, whose counters begin at 0 too */
	uint32_t verified;    /* for --check: the requests before this position are done with */
	/* Covers the WQEs, so that a scatter list can name inline bytes that were copied there. */
	struct region own_bytes;
	struct record seen; /* the doorbell thread's own */
};

static inline struct sent *sent_at(const struct ring_qp *ring, uint32_t position)
{
	return &ring->sent[position & (ring->blocks - 1)];
}

/* Under the SRQ's lock, but for what is fixed. */
struct ring_srq {
	struct addition addition;
	struct ring_memory memory;
	struct span record, entries;
	uint32_t count, stride;
	bool linked;	/* each entry names the next; or else they follow in order */
	uint16_t taken; /* as in struct ring_qp */
	uint16_t next;	/* the entry to take next */
};

/* The words of a CQ's doorbell record. */
enum {
	RECORD_CONSUMED,
	RECORD_ARM
};

struct ring_cq {
	struct addition addition;
	struct doorbell doorbell;
	struct completion_sink sink; /* of a DevX CQ */
	struct cq_object *cq;
	struct ring_memory memory;
	uint32_t number;
	struct span record, entries;
	uint32_t count, entry_bytes;
	bool collapsed; /* each completion overwrites the first entry */
	/* Called without `lock`. */
	void (*notify)(struct ring_cq *ring, enum cq_event event, struct wakeups *wakeups);

	struct lock lock; /* RANK_RINGS; covers the rest */
	bool ignores_overrun, overrun;
	uint32_t produced;
	uint32_t solicited_end; /* past the newest completion that was solicited, or an error */
	uint32_t answered_arm;	/* the record's request that has had its event; atomic */
	nanos held_since;	/* when moderation began to hold the next event back, or 0 */
};

/* Each gives NULL for an object that has no ring. */
#define RING_OF(owner, type)                                                       \
	({                                                                         \
		struct addition *added_ = load_acquire(&(owner)->object.addition); \
		added_ ? container_of(added_, type, addition) : NULL;              \
	})
#define ring_of_qp(qp) RING_OF(qp, struct ring_qp)
#define ring_of_srq(srq) RING_OF(srq, struct ring_srq)
#define ring_of_cq(cq) RING_OF(cq, struct ring_cq)

/* Maps `size` zeroed bytes, unless that is 0, and counts as a user of the umems. 0 or an errno. */
int ring_memory_hold(struct ring_memory *memory, size_t size);
void ring_memory_release(struct ring_memory *memory, const struct object *owner);

/* How many completions the CQ with a number has had. A WAIT may watch it beyond the CQ's life. */
struct cq_counter {
	uint32_t produced;	       /* atomic */
	struct ring_cq *ring;	       /* NULL if the number is free; atomic */
	const struct context *context; /* atomic */
};

/* NULL unless that is the number of a CQ of this context. It needs no lock. */
struct cq_counter *cq_counter_find(const struct context *context, uint32_t number);
/* These two give a CQ its number, and take it back. */
void cq_counter_take(struct ring_cq *ring, const struct context *context);
void cq_counter_give_up(const struct ring_cq *ring);
void cq_counter_publish(const struct ring_cq *ring);
