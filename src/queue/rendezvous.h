/*
 * The two requests of a rendezvous: a READ of the data into the tag's buffer, and then a FIN. They
 * go on the send queue of the QP that had the message, which the program cannot post to.
 */
#pragma once

#include <infiniband/tm_types.h>

#include "queue/tag_list.h"
#include "queue/work_queue.h"

/* How a message that asks for a rendezvous begins. A FIN has the same. */
struct tag_headers {
	struct ibv_tmh tag;
	struct ibv_rvh data;
};

static inline bool rendezvous_fits(const struct work_queue *sq)
{
	return sq->head - sq->tail + 2 <= sq->depth;
}

void rendezvous_post(struct work_queue *sq, const struct tag_entry *entry,
		     struct tag_headers headers);
