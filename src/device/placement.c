/* Keeps a CQ's QPs on one lane, and spreads different CQs over several. */
#include "device/placement.h"

#include "abi/settings.h"

/* In lanes. */
#define MIN_SPREAD 4
#define MAX_SPREAD 16

/* The lane with the fewest QPs, or NULL if all are full. */
static struct lane *emptiest(struct lane *const *lanes, uint32_t candidates)
{
	struct lane *best = NULL;

	for (int i = 0; i < MAX_LANES; i++)
		if (candidates >> i & 1 &&
		    lanes[i]->occupants < (best ? best->occupants : QPS_PER_LANE))
			best = lanes[i];
	return best;
}

/* How many lanes one device's CQs spread over. */
static int spread(void)
{
	static long cores;

	cores = cores ?: sysconf(_SC_NPROCESSORS_CONF);
	return (int)MIN(CLAMP(2 * cores, MIN_SPREAD, MAX_SPREAD),
			MAX_LANES / settings_get()->devices);
}

struct placement placement_choose(struct lane *const *lanes, uint32_t live, uint32_t device,
				  uint32_t preferred, bool raw)
{
	uint32_t own = 0, with_raw = 0;

	for (int i = 0; i < MAX_LANES; i++) {
		if (live >> i & 1 && lanes[i]->device == device) {
			own |= 1U << i;
			with_raw |= (uint32_t)lanes[i]->has_raw_qps << i;
		}
	}

	/* Flow rules rank against each other within a lane, so raw packet QPs stay together. */
	struct lane *lane = emptiest(lanes, raw && with_raw ? with_raw : own & preferred);

	if (lane)
		return (struct placement){ lane };
	lane = emptiest(lanes, own);
	return (struct placement){ lane, !lane || (lane->occupants &&
						   __builtin_popcount(own) < spread()) };
}
