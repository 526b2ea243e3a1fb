/* The memory of a queue. */
#pragma once

#include "memory/pin/memlock.h"
#include "objects/domain.h"

struct buffer {
	void *memory;
	const struct object *owner;
	struct pd *supplier;  /* the parent domain whose allocator it is from, or NULL */
	struct charge charge; /* on a card that pins its queues */
	size_t huge_size;     /* if it lies in huge pages of its own */
	bool has_doorbell;    /* which its context counts */
};

/* A card would pin `pinned` bytes for it. `pd` may be NULL. The memory is not cleared. */
int buffer_allocate(struct buffer *buffer, const struct object *owner, struct pd *pd, size_t size,
		    uint64_t pinned);
/* Takes a zeroed one too. */
void buffer_free(struct buffer *buffer);

static inline void recv_queue_shape(struct work_queue *queue, uint32_t max_wr, uint32_t max_sge)
{
	wq_set_capacity(queue, max_wr);
	queue->max_sge = max_sge;
	queue->stride = (uint32_t)(sizeof(struct recv_wqe) + max_sge * sizeof(struct ibv_sge));
}

static inline size_t queue_size(const struct work_queue *queue)
{
	return (size_t)queue->depth * queue->stride;
}
