/* The record of the buffers that the card owns. One lock, of RANK_CHECK, covers all of it. */
#pragma once

#include "base/ranges.h"
#include "check/watch/place.h"
#include "objects/qp_state.h"

/* What the card does with a request's buffers. */
enum role {
	ROLE_SEND,    /* it reads them, for a SEND or a WRITE */
	ROLE_RESULT,  /* it writes what a READ or an atomic has fetched */
	ROLE_RECEIVE, /* it writes a message */
};

struct watched_buffer {
	struct range range; /* its addresses */
	struct ranges *set; /* one of `owned`; NULL once it is not watched */
	struct watched_request *request;
	struct ibv_sge sge; /* as it was posted */
	struct junk *junk;  /* what it held before it was filled with junk, or NULL */
	uint32_t crc;	    /* of what it should hold */
	bool summed;	    /* `crc` is valid */
	bool tail_summed;   /* and `tail_crc`, which is of what lies past buffer_body() */
	uint32_t tail_crc;
};

struct watched_request {
	struct list node; /* on one of its watch's lists */
	struct watch *watch;
	uint64_t wr_id;
	struct place place;
	uint32_t position; /* in its queue */
	uint8_t role;	   /* enum role */
	uint8_t count;	   /* of `buffers` */
	bool seen;	   /* a poll has looked at it */
	struct watched_buffer buffers[];
};

/* The requests of one work queue, from their post until their completion is polled. */
struct watch {
	struct list node;      /* among all */
	struct list busy_node; /* among the send queues that a message from a peer may concern */
	const struct object *object; /* its QP or SRQ */
	const struct qp *qp;	     /* NULL for an SRQ's */
	struct accessor by;
	uint32_t peer;	   /* the QP that its last request was for */
	void *card_thread; /* see tools_card_thread() */

	/* `open` has the oldest first. A peer's answer has shown the `answered` ones to be done. */
	struct list answered, open, spare;
	uint32_t next;	      /* the position of the first request that it has not seen */
	uint32_t unsignalled; /* in a row, up to there */

	uint32_t used, capacity, stride; /* of the records, which follow this struct */
	uint32_t added;			 /* further records, in `blocks` */
	struct record_block *blocks;
};

/* All watched buffers, by what the card does with them. */
struct owned {
	struct ranges read;	 /* it only reads these */
	struct ranges exclusive; /* it writes these, each for one request */
	struct ranges shared;	 /* it may write these for several, so they may hold anything */
};

extern struct owned owned;

void watch_lock(void);
void watch_unlock(void);

#define buffer_of(its_range) container_of(its_range, struct watched_buffer, range)

#define for_each_buffer(buffer, request)                         \
	for (struct watched_buffer *buffer = (request)->buffers; \
	     buffer < (request)->buffers + (request)->count; buffer++)

static inline const char *request_kind(const struct watched_request *request)
{
	return request->role == ROLE_RECEIVE ? "receive" : "request";
}

#define MIN_LENGTH_WITH_TAIL 1024
#define TAIL_LENGTH 256

/*
 * How many of its bytes the program surely means for the card. UCX posts receives that reach into
 * its next descriptor, which no message is long enough to harm.
 */
static inline uint32_t buffer_body(const struct watched_buffer *buffer)
{
	bool has_tail =
		buffer->request->role == ROLE_RECEIVE && buffer->sge.length > MIN_LENGTH_WITH_TAIL;

	return buffer->sge.length - (has_tail ? TAIL_LENGTH : 0);
}
