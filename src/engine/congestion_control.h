/* A congestion control: the policy that sizes a requester's window. */
#pragma once

#include "base/base.h"

/* In packets. */
#define MIN_WINDOW 4

/* What a control keeps for one QP. Sizes are in packets. */
struct window {
	uint32_t size; /* how many may be in flight */
	uint32_t
		threshold; /* below it the window doubles each round trip; above, it grows slowly */
	uint32_t growth;   /* acknowledged since the last step of linear growth */
};

/*
 * After a loss or a mark, nothing is called until all that was then in flight is acknowledged.
 * `usable` is the part of the window that the link's other QPs have left this one.
 */
struct congestion_control {
	void (*start)(struct window *window);
	void (*acknowledged)(struct window *window, uint32_t packets);
	void (*lost)(struct window *window, uint32_t usable);
	void (*marked)(struct window *window, uint32_t usable); /* a CNP has come */
};

/* Slow start, then linear growth, and half the window at each loss or mark: as in TCP. */
extern const struct congestion_control halving;
