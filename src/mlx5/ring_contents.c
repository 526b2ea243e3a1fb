/* Reads back the entries that the doorbell record does not show as consumed. */
#include "mlx5/ring_contents.h"

#include "mlx5/cqe.h"

/* How many completions have come since an index of which the program has given 24 bits. */
static uint32_t count_since(const struct ring_cq *ring, uint32_t index)
{
	return (ring->produced - index) & NUMBER_MASK;
}

/* No lane's lock is held, so the memory is read as a hint, like the record. */
static void add_entry(const struct ring_cq *ring, uint32_t position, struct cq_contents *contents)
{
	struct mlx5_cqe64 entry;
	size_t end = ((size_t)(position & (ring->count - 1)) + 1) * ring->entry_bytes;

	if (span_read((struct span){ .address = ring->entries.address }, end - sizeof(entry),
		      &entry, sizeof(entry))) {
		struct ibv_wc wc = cqe_summarise(&entry);

		cq_contents_add(contents, &wc);
	}
}

/* Returns false if the program has let the ring pile up, and so does not read it. */
static bool describe(struct ring_cq *ring, struct cq_contents *contents)
{
	struct record record;

	contents->in_memory = true;
	if (!record_peek(ring->record, &record))
		return true;
	lock_take(&ring->lock, RANK_RINGS);

	uint32_t request = record.words[RECORD_ARM];
	uint32_t count = count_since(ring, record.words[RECORD_CONSUMED]);
	/* A program that allows overruns need not keep the record up. */
	bool is_known = !ring->ignores_overrun && !ring->collapsed;

	/* A request for an event also says how far it has read. */
	if (request != ring->answered_arm) {
		contents->arm = request & MLX5_CQ_DB_REQ_NOT_SOL ? CQ_ARMED_SOLICITED : CQ_ARMED;
		count = MIN(count, count_since(ring, request));
	}
	contents->overrun = ring->overrun;
	contents->polled = ring->produced - count;
	for (uint32_t left = count; is_known && left && count <= ring->count; left--)
		add_entry(ring, ring->produced - left, contents);
	lock_release(&ring->lock, RANK_RINGS);
	return !is_known || count <= ring->count;
}

void ring_describe(struct ring_cq *ring, struct cq_contents *contents)
{
	describe(ring, contents);
}

/* The program polls either kind of entry, and the other kind piles up. */
void ring_describe_both(struct ring_cq *ring, struct cq_contents *contents)
{
	struct cq_contents own = { 0 }, verbs = *contents;

	if (describe(ring, &own) && own.count < verbs.count)
		*contents = own;
	contents->arm = MAX(own.arm, verbs.arm);
	contents->overrun = own.overrun || verbs.overrun;
	contents->rung = verbs.rung;
	contents->in_memory = true;
}
