/* Remembers each peer's IPv4 ids, and decides whether the next one fits them. */
#include "wire/ip_ids.h"

#include "base/table.h"

/* A counter also serves packets that we do not see, and the network may reorder some. */
#define MAX_STEP 1024
#define MAX_STEP_BACK 64
/* With so many in a row that do not fit, it is the counter that jumps. */
#define MAX_DOUBTS 3
#define MAX_JUMPS 16

struct id_history *id_history_of(struct id_histories *all, const struct in6_addr *address,
				 uint16_t port)
{
	uint64_t source = (uint64_t)address->s6_addr32[3] << 16 | port;
	struct id_history *history = &all->of[(source * GOLDEN_RATIO >> 32) % ARRAY_SIZE(all->of)];

	if (unlikely(history->source != source))
		*history = (struct id_history){ .source = source };
	return history;
}

static bool follows(uint16_t id, uint16_t before, uint64_t most)
{
	return (uint16_t)(id - before - 1) < most;
}

void id_history_add(struct id_history *history, uint16_t id, nanos now)
{
	if (!id)
		history->counts = false;
	else if (id >= BATCH_IDS || !history->known)
		history->counts = true;
	history->known = true;
	history->last = id;
	history->heard_at = now;
	history->doubts = 0;
}

static bool fits(const struct id_history *history, uint16_t id, nanos now)
{
	if (!history->known || !id)
		return true;
	/* A counter that has wrapped round passes for batches, until it outgrows one. */
	if (!history->counts)
		return id < BATCH_IDS ||
		       (history->last && follows(id, history->last, BATCH_IDS / 4));

	/* After a pause, Linux skips ahead by up to one id for each tick of its clock. */
	uint64_t skipped = (now - history->heard_at) / MILLISECOND;

	return follows(id, history->last - MAX_STEP_BACK, MAX_STEP_BACK + MAX_STEP + skipped);
}

/* A jump is believed once the next id follows from it. Each costs a packet, so one that jumps often
 * is excused for longer. */
static bool has_jumped(struct id_history *history, uint16_t id)
{
	bool confirmed = history->doubts && follows(id, history->doubted, MAX_STEP_BACK);

	if (history->counts && history->erratic)
		return true;
	if (!confirmed && (!history->counts || history->doubts < MAX_DOUBTS)) {
		history->doubted = id;
		history->doubts = MIN(history->doubts + 1, MAX_DOUBTS);
		return false;
	}
	history->erratic = history->jumps || !confirmed ? 64U << history->jumps : 0;
	history->jumps = MIN(history->jumps + 1, MAX_JUMPS);
	return true;
}

bool id_history_believes(struct id_history *history, const struct envelope *envelope, nanos now)
{
	if (envelope->ip_flags != IPV4_DONT_FRAGMENT)
		return false;
	if (fits(history, envelope->ip_id, now))
		history->erratic -= !!history->erratic;
	else if (!has_jumped(history, envelope->ip_id))
		return false;
	id_history_add(history, envelope->ip_id, now);
	return true;
}
