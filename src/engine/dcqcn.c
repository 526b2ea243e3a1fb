/*
 * DCQCN. A CNP cuts the rate by half of alpha, which follows how often CNPs come. The rate then
 * climbs back in stages, each after a time or after so many bytes. A card counts microseconds. A
 * lab's hosts share cores, so here a period is long enough for a CNP to come back, and the steps
 * are larger to match.
 */
#include "engine/congestion_control.h"

#define PERIOD (2 * MILLISECOND)
#define ALPHA_ONE 65536
#define ALPHA_GAIN_PART 16
/* So many stages only halve the way back to the rate before the cut. */
#define FAST_RECOVERY_STAGES 5
/* A stage of bytes is what the full rate sends in so many periods. */
#define BYTE_STAGE_PERIODS 4
/* The pacing ends only after so many, since a host may be far faster than the QP's full rate. */
#define CALM_STAGES 250
/* Parts of the full rate. */
#define ADDITIVE_PART 200
#define HYPER_PART 50
#define LOWEST_PART 256

static uint32_t part_of_full(const struct rate *rate, uint32_t part)
{
	return MAX(rate->full_kbps / part, 1);
}

static void increase(struct rate *rate)
{
	uint32_t fewer = MIN(rate->time_stages, rate->byte_stages);
	uint64_t target = rate->target_kbps;

	if (fewer > FAST_RECOVERY_STAGES)
		target += (uint64_t)(fewer - FAST_RECOVERY_STAGES) * part_of_full(rate, HYPER_PART);
	else if (MAX(rate->time_stages, rate->byte_stages) > FAST_RECOVERY_STAGES)
		target += part_of_full(rate, ADDITIVE_PART);
	rate->target_kbps = (uint32_t)MIN(target, rate->full_kbps);
	rate->kbps = (rate->kbps + rate->target_kbps + 1) / 2;
	if (rate->kbps >= rate->full_kbps && rate->time_stages >= CALM_STAGES)
		rate->kbps = 0;
}

/* There is no timer. A QP that has been idle makes up for the periods that it has missed. */
static void pass_time(struct rate *rate, nanos now)
{
	for (; rate->kbps && rate->period_began + PERIOD <= now; rate->period_began += PERIOD) {
		rate->alpha -= rate->alpha / ALPHA_GAIN_PART;
		if (rate->is_cut)
			rate->alpha += ALPHA_ONE / ALPHA_GAIN_PART;
		rate->has_climbed |= !rate->is_ongoing;
		if (rate->has_climbed) {
			rate->time_stages++;
			increase(rate);
		}
		rate->is_cut = rate->is_ongoing = false;
	}
}

static void slow_down(struct rate *rate, uint32_t full_kbps, nanos now)
{
	pass_time(rate, now);
	if (!rate->kbps)
		*rate = (struct rate){ .kbps = full_kbps,
				       .target_kbps = full_kbps,
				       .alpha = ALPHA_ONE };
	rate->full_kbps = full_kbps;
	/* The marks of packets that left before the cut are still coming in. */
	if (rate->is_cut) {
		rate->is_ongoing = true;
		return;
	}
	rate->kbps = MIN(rate->kbps, full_kbps);
	/* The first cuts all answer what has left at the full rate, so the way back leads there.
	 */
	if (rate->has_climbed)
		rate->target_kbps = rate->kbps;
	rate->kbps -= (uint32_t)((uint64_t)rate->kbps * rate->alpha / ALPHA_ONE / 2);
	rate->kbps = MAX(rate->kbps, part_of_full(rate, LOWEST_PART));
	rate->is_cut = true;
	rate->period_began = now;
	rate->time_stages = rate->byte_stages = 0;
	rate->bytes = 0;
}

static void count_sent(struct rate *rate, uint32_t bytes, nanos now)
{
	pass_time(rate, now);
	rate->bytes += bytes;
	if (!rate->kbps ||
	    rate->bytes < BYTE_STAGE_PERIODS * PERIOD / MILLISECOND * rate->full_kbps / 8)
		return;
	rate->bytes = 0;
	rate->byte_stages++;
	increase(rate);
}

const struct congestion_control dcqcn = { .start = window_start,
					  .acknowledged = window_grow,
					  .lost = window_halve,
					  .slow_down = slow_down,
					  .sent = count_sent };
