/* Draws the delays of --hostile, and keeps their sum to a share of the program's time. */
#include "engine/gate/hostile.h"

#define FRESH_THROWS 4
/* Some races need the card to be prompt in one place and slow in another. */
#define PROMPT_ONE_IN 8

/* A process may be this far ahead with its delays. It earns more by time, and by each throw. */
#define ALLOWANCE (200 * MILLISECOND)
#define TIME_DIVISOR 8
#define EARNED_PER_THROW MICROSECOND
/* What a timer's lateness and a wake-up add to a delay. */
#define OVERHEAD (100 * MICROSECOND)

/* They stay far below the shortest timeout of a link with ACKs, which is 17 ms. */
static const struct {
	nanos least, most;
} delays[LIBERTIES] = {
	[LIBERTY_LATE_READ] = { 20 * MICROSECOND, 1500 * MICROSECOND },
	[LIBERTY_LATE_COMPLETION] = { 20 * MICROSECOND, MILLISECOND },
	/* Longer than all that can delay the other QP's message and its completion. */
	[LIBERTY_QP_ORDER] = { 3 * MILLISECOND, 5 * MILLISECOND },
	[LIBERTY_READ_ORDER] = { 500 * MICROSECOND, 2 * MILLISECOND },
	[LIBERTY_BYTE_ORDER] = { 50 * MICROSECOND, MILLISECOND },
	[LIBERTY_RELAXED] = { 200 * MICROSECOND, 2 * MILLISECOND },
	[LIBERTY_GPU_ORDER] = { 500 * MICROSECOND, 2 * MILLISECOND },
	[LIBERTY_GPU_FLUSH] = { 3 * MILLISECOND, 5 * MILLISECOND },
	[LIBERTY_ATOMICS] = { 50 * MICROSECOND, MILLISECOND },
};

uint64_t hostile_throw(struct qp *qp, enum liberty liberty)
{
	uint64_t state = qp->gate->random ^ ((uint64_t)liberty << 32 | qp->gate->throws[liberty]++);

	return next_random(&state);
}

bool hostile_is_fresh(const struct qp *qp, enum liberty liberty)
{
	return qp->gate->throws[liberty] <= FRESH_THROWS;
}

/* Two lanes may overwrite each other's sums, which only loosens the bound a little. */
bool hostile_affords(struct qp *qp, nanos delay)
{
	struct hostile_card *card = hostile_of(qp)->card;
	nanos now = qp->engine->now;
	nanos spent = load_relaxed(&card->spent), spent_at = load_relaxed(&card->spent_at);
	nanos earned = EARNED_PER_THROW + (now - MIN(now, spent_at)) / TIME_DIVISOR;

	spent -= MIN(spent, earned);

	bool affords = spent < ALLOWANCE;

	store_relaxed(&card->spent, spent + (affords ? delay + OVERHEAD : 0));
	store_relaxed(&card->spent_at, MAX(now, spent_at));
	return affords;
}

nanos hostile_delay(struct qp *qp, enum liberty liberty)
{
	if (!hostile_takes(qp, liberty))
		return 0;

	uint64_t bits = hostile_throw(qp, liberty);
	bool fresh = hostile_is_fresh(qp, liberty);
	nanos range = (delays[liberty].most - delays[liberty].least) / (fresh ? 2 : 1);
	nanos delay = delays[liberty].most - bits / PROMPT_ONE_IN % range;

	if (!fresh && bits % PROMPT_ONE_IN == 0)
		return 0;
	return hostile_affords(qp, delay) ? delay : 0;
}
