/* Numbers the work queues, so that a completion needs no pointer to its own. */
#include "queue/work_queue.h"

struct queue_table queue_table;

void wq_take_number(struct work_queue *queue, enum queue_role role)
{
	uint32_t number = load_relaxed(&queue_table.last_taken);

	queue->role = role;
	for (struct work_queue *none = NULL;; none = NULL) {
		number = number % (MAX_QUEUES - 1) + 1;
		if (!wq_by_number(number) &&
		    __atomic_compare_exchange_n(&queue_table.queues[number], &none, queue, false,
						__ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
			break;
	}
	queue->number = number;
	store_relaxed(&queue_table.last_taken, number);
}

void wq_give_up_number(struct work_queue *queue)
{
	if (!queue->number)
		return;
	invariant(wq_by_number(queue->number) == queue);
	store_release(&queue_table.queues[queue->number], NULL);
	/* Low numbers are used again first, which keeps the table's pages few. */
	if (queue->number <= load_relaxed(&queue_table.last_taken))
		store_relaxed(&queue_table.last_taken, queue->number - 1);
	queue->number = 0;
}
