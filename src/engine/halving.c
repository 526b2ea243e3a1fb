/* The congestion control that an engine has unless its owner chooses another. */
#include "engine/congestion_control.h"

/* In packets. */
#define INITIAL_WINDOW 32
#define GROWTH_PER_ROUND_TRIP 2

void window_start(struct window *window)
{
	*window = (struct window){ .size = INITIAL_WINDOW, .threshold = UINT32_MAX };
}

void window_grow(struct window *window, uint32_t packets)
{
	if (window->size < window->threshold) {
		window->size += packets;
		return;
	}
	window->growth += packets * GROWTH_PER_ROUND_TRIP;

	uint32_t steps = window->growth / window->size;

	window->growth %= window->size;
	window->size += steps;
}

void window_halve(struct window *window, uint32_t usable)
{
	window->size = window->threshold = MAX(usable / 2, MIN_WINDOW);
}

const struct congestion_control halving = { .start = window_start,
					    .acknowledged = window_grow,
					    .lost = window_halve,
					    .marked = window_halve };
