/* Keeps the two clocks of each scheduling element. */
#include "engine/schedule.h"

#include "base/identity.h"

#define KBPS_PER_MBPS 1000ULL
#define PORT_KBPS (PORT_GBPS * 1000 * KBPS_PER_MBPS)

struct schedule_element schedule[1 << SCHEDULE_INDEX_BITS];

/* From the element up to its root. Returns how many that are. */
static uint32_t find_path(uint32_t index, struct schedule_element *path[SCHEDULE_DEPTH])
{
	uint32_t count = 0;

	for (; index && count < SCHEDULE_DEPTH; index = load_relaxed(&schedule[index].parent))
		path[count++] = &schedule[index];
	return count;
}

uint32_t schedule_add(uint32_t parent)
{
	struct schedule_element *path[SCHEDULE_DEPTH];

	if (find_path(parent, path) == SCHEDULE_DEPTH)
		return 0;
	for (uint32_t index = 1; index < ARRAY_SIZE(schedule); index++) {
		struct schedule_element *element = &schedule[index];

		if (!__atomic_compare_exchange_n(&element->users, &(uint32_t){ 0 }, 1, false,
						 __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
			continue;
		store_relaxed(&element->parent, parent);
		store_relaxed(&element->limit_at, 0);
		store_relaxed(&element->assured_at, 0);
		if (parent)
			atomic_add(&schedule[parent].users, 1);
		return index;
	}
	return 0;
}

void schedule_set(uint32_t index, uint32_t weight, uint32_t limit_mbps)
{
	struct schedule_element *element = &schedule[index];

	atomic_add(&schedule[load_relaxed(&element->parent)].children_weight,
		   weight - atomic_swap(&element->weight, weight));
	store_relaxed(&element->limit_mbps, limit_mbps);
}

bool schedule_remove(uint32_t index)
{
	struct schedule_element *element = &schedule[index];
	uint32_t parent = load_relaxed(&element->parent);

	if (load_acquire(&element->users) != 1)
		return false;
	atomic_add(&schedule[parent].children_weight, -atomic_swap(&element->weight, 0));
	if (parent)
		atomic_add(&schedule[parent].users, -1);
	store_release(&element->users, 0);
	return true;
}

nanos schedule_free_at(uint32_t index)
{
	struct schedule_element *path[SCHEDULE_DEPTH];
	nanos at = 0;

	for (uint32_t step = find_path(index, path); step--;) {
		at = MIN(at, load_relaxed(&path[step]->assured_at));
		if (load_relaxed(&path[step]->limit_mbps))
			at = MAX(at, load_relaxed(&path[step]->limit_at));
	}
	return at;
}

static void advance(nanos *clock, nanos earliest, uint32_t bytes, uint64_t kbps)
{
	nanos old = load_relaxed(clock), takes = (nanos)bytes * 8 * MILLISECOND / MAX(kbps, 1);

	while (!__atomic_compare_exchange_n(clock, &old, MAX(old, earliest) + takes, true,
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		;
}

void schedule_charge(uint32_t index, uint32_t bytes, nanos now, nanos credit)
{
	struct schedule_element *path[SCHEDULE_DEPTH];
	uint64_t assured = PORT_KBPS, weights = 0;
	nanos earliest = now - MIN(now, credit);

	for (uint32_t step = find_path(index, path); step--;) {
		struct schedule_element *element = path[step];
		uint64_t limit = load_relaxed(&element->limit_mbps) * KBPS_PER_MBPS;

		if (weights)
			assured = assured * load_relaxed(&element->weight) / weights;
		if (limit) {
			assured = MIN(assured, limit);
			advance(&element->limit_at, earliest, bytes, limit);
		}
		/* What it has sent beyond that was its parent's to spare, and is no debt. */
		if (load_relaxed(&element->assured_at) <= now)
			advance(&element->assured_at, earliest, bytes, assured);
		weights = load_relaxed(&element->children_weight);
	}
}
