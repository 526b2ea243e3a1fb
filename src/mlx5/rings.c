/* What all rings share: their memory, and the table of CQs by number. */
#include "mlx5/rings.h"

/* A CQ's number is its place here. No CQ has 0. */
static struct cq_counter counters[MAX_CQ + 1];
static uint32_t last_number;

int ring_memory_hold(struct ring_memory *memory, size_t size)
{
	memory->size = size;
	memory->pages = size ? sys_pages(size) : NULL;
	if (size && !memory->pages)
		return refuse(ENOMEM, "new ring refused: no memory for %zu bytes", size);
	for (size_t i = 0; i < ARRAY_SIZE(memory->umems); i++)
		if (memory->umems[i])
			atomic_add(&memory->umems[i]->users, 1);
	return 0;
}

void ring_memory_release(struct ring_memory *memory, const struct object *owner)
{
	mirror_close(memory->mirror);
	for (size_t i = 0; i < ARRAY_SIZE(memory->umems); i++)
		if (memory->umems[i])
			atomic_add(&memory->umems[i]->users, -1);
	/* As with libmlx5, a ring that the program has left behind stays readable. */
	if (!owner->context->closing)
		sys_unmap(memory->pages, memory->size);
}

struct cq_counter *cq_counter_find(const struct context *context, uint32_t number)
{
	return number <= MAX_CQ && load_acquire(&counters[number].context) == context
		       ? &counters[number]
		       : NULL;
}

void cq_counter_take(struct ring_cq *ring, const struct context *context)
{
	/* There are as many numbers as a process can have CQs. */
	for (struct ring_cq *none = NULL;; none = NULL) {
		ring->number = atomic_add(&last_number, 1) % MAX_CQ + 1;
		if (__atomic_compare_exchange_n(&counters[ring->number].ring, &none, ring, false,
						__ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
			break;
	}
	cq_counter_publish(ring);
	store_release(&counters[ring->number].context, context);
}

void cq_counter_give_up(const struct ring_cq *ring)
{
	store_relaxed(&counters[ring->number].context, NULL);
	store_release(&counters[ring->number].ring, NULL);
}

void cq_counter_publish(const struct ring_cq *ring)
{
	store_release(&counters[ring->number].produced, ring->produced);
}
