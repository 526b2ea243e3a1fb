/*
 * A pause storm: one end of a link sends pause frames without end, or on InfiniBand gives no
 * credits. The other end then sends nothing in a lossless class. Once its queue is full it does the
 * same to the ports that feed it, and so on back to the hosts.
 */
#pragma once

#include "fabric/path.h"

/* Starts or ends the storm that comes from a port with a cable. */
void storm_set(struct fabric *fabric, struct fabric_port *port, bool on, nanos now);

/* The place in the path of the first port that a storm has stopped; or its count. */
uint32_t storm_find(const struct fabric *fabric, const struct fabric_path *path);

/* Leaves a packet in the queue of that port, which it never leaves. */
void storm_strand(struct fabric *fabric, const struct fabric_path *path, uint32_t hop, nanos now);

/* Brings the counters of a port's link up to date, since a storm goes on without any packet. */
void storm_count(struct fabric *fabric, struct fabric_port *port, nanos now);
