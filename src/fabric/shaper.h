/*
 * What the links and queues on its path do to a packet. No switch runs: the sender takes its turn
 * on each port's clock, all at once, and holds the packet back until the last turn is over. The
 * backlog that it meets there decides on a mark, a drop or a pause.
 */
#pragma once

#include "fabric/path.h"

/* What the ports see of a packet. */
struct cargo {
	uint32_t bytes;	       /* on the wire */
	uint8_t traffic_class; /* the DSCP and the ECN bits; 0 on InfiniBand */
	bool express;	       /* it passes every queue, as CNPs do in a class of their own */
};

struct passage {
	nanos arrival; /* 0 if nothing holds it up */
	bool marked;   /* as congested */
};

/* The rate of the slowest link in bits a second, or 0 if none has one. */
uint64_t shaper_rate(const struct fabric *fabric, const struct fabric_path *path);

/* How long the sender should wait, because it has enough in line; or 0. */
nanos shaper_pushback(const struct fabric *fabric, const struct fabric_path *path,
		      uint8_t traffic_class, nanos now);

/*
 * Draws the losses of the links from hop `first` on. `random` is the state of the caller's
 * generator. If one loses the packet, the path then ends there.
 */
bool shaper_loses(const struct fabric *fabric, struct fabric_path *path, uint32_t first,
		  uint64_t *random);

/* Sends a packet along a path that arrives. If it does not get through, the path then says so. */
struct passage shaper_cross(struct fabric *fabric, struct fabric_path *path, struct cargo cargo,
			    nanos now, uint64_t *random);
