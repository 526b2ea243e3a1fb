/* The MAC address of a route's next hop. Linux makes sure of it before it takes an address. */
#pragma once
#include "wire/route.h"

/*
 * Sets `peer_mac` of a route that route_resolve() has made, if the kernel knows it by now. With
 * `provoke`, makes the kernel ask the network. Returns 0, EAGAIN or another errno.
 */
int route_find_neighbour(struct route *route, bool provoke);

/* The same, but waits for as long as Linux does, and then gives ETIMEDOUT. */
int route_await_neighbour(struct route *route);

/* How long to pause between two looks, after waiting this long. */
static inline nanos neighbour_pause(nanos waited)
{
	return CLAMP(waited / 2, 100 * MICROSECOND, 20 * MILLISECOND);
}

/* Says why the wait failed. Returns ETIMEDOUT. */
int neighbour_is_absent(const struct route *route);
