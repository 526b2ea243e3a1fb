/* A congestion control: the policy that sizes a requester's window, and may set its QP's rate. */
#pragma once

#include "base/base.h"

/* In packets. */
#define MIN_WINDOW 4

/* What a control that sets a rate keeps. The rate holds for requests and READ responses together.
 */
struct rate {
	uint32_t kbps; /* 0 while the QP is not held back */
	uint32_t target_kbps, full_kbps;
	uint32_t alpha;			   /* how congested its way seems to be */
	uint32_t time_stages, byte_stages; /* since the last cut */
	uint32_t bytes;			   /* of the current stage */
	bool is_cut, is_ongoing; /* the current period has begun with a CNP, and has had more */
	bool has_climbed;	 /* since it was first held back */
	nanos period_began;
};

/* What a control keeps for one QP. Sizes are in packets. */
struct window {
	uint32_t size; /* how many may be in flight */
	uint32_t
		threshold; /* below it the window doubles each round trip; above, it grows slowly */
	uint32_t growth;   /* acknowledged since the last step of linear growth */
	struct rate rate;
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

	/* A control that sets a rate has these in place of `marked`. They may come at any time. */
	void (*slow_down)(struct rate *rate, uint32_t full_kbps, nanos now);
	void (*sent)(struct rate *rate, uint32_t bytes, nanos now); /* only while there is a rate */
};

/* Slow start, then linear growth, and half the window at each loss or mark: as in TCP. */
extern const struct congestion_control halving;
/* The same window, but a mark cuts the rate. */
extern const struct congestion_control dcqcn;

/* The parts of the first. */
void window_start(struct window *window);
void window_grow(struct window *window, uint32_t packets);
void window_halve(struct window *window, uint32_t usable);
