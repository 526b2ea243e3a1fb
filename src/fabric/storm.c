/* Stops ports for as long as a storm lasts, and counts that time. */
#include "fabric/storm.h"

/* Few enough that the retries of one QP spread the storm. */
#define QUEUE_PACKETS 8
#define FRAME_PERIOD MILLISECOND

static void count_stop(struct fabric *fabric, struct fabric_port *port, nanos now)
{
	nanos since = load_relaxed(&port->stopped_since);
	uint64_t frames = since && since < now ? (now - since) / FRAME_PERIOD : 0;

	if (frames &&
	    __atomic_compare_exchange_n(&port->stopped_since, &since, since + frames * FRAME_PERIOD,
					false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		fabric_count_pause(fabric, port, frames, frames * FRAME_PERIOD / MICROSECOND);
}

void storm_count(struct fabric *fabric, struct fabric_port *port, nanos now)
{
	if (!load_relaxed(&fabric->storms))
		return;
	count_stop(fabric, port, now);
	count_stop(fabric, &fabric->ports[port->peer], now);
}

static void stop(struct fabric *fabric, struct fabric_port *port, nanos now)
{
	if (__atomic_compare_exchange_n(&port->stopped_since, &(nanos){ 0 }, now, false,
					__ATOMIC_RELAXED, __ATOMIC_RELAXED))
		fabric_count_pause(fabric, port, 1, 0);
}

/* Those that another storm had reached are stopped again by its traffic. */
static void release_all(struct fabric *fabric, nanos now)
{
	for (struct fabric_port *port = fabric->ports; port < fabric->ports + fabric->ports_used;
	     port++) {
		if (load_relaxed(&fabric->storms))
			count_stop(fabric, port, now);
		if (load_relaxed(&fabric->ports[port->peer].storms))
			continue;
		store_relaxed(&port->stopped_since, 0);
		store_relaxed(&port->stranded, 0);
	}
}

void storm_set(struct fabric *fabric, struct fabric_port *port, bool on, nanos now)
{
	if (load_relaxed(&port->storms) == on)
		return;
	/* A sender may have stopped a port just as the last storm ended. */
	if (!load_relaxed(&fabric->storms))
		release_all(fabric, now);
	if (atomic_swap(&port->storms, on) == on)
		return;
	if (on)
		stop(fabric, &fabric->ports[port->peer], now);
	else
		release_all(fabric, now);
	atomic_add(&fabric->storms, on ? 1 : -1);
}

uint32_t storm_find(const struct fabric *fabric, const struct fabric_path *path)
{
	uint32_t hop = load_relaxed(&fabric->storms) ? 0 : path->count;

	while (hop < path->count && !load_relaxed(&fabric->ports[path->hops[hop]].stopped_since))
		hop++;
	return hop;
}

void storm_strand(struct fabric *fabric, const struct fabric_path *path, uint32_t hop, nanos now)
{
	struct fabric_port *port = &fabric->ports[path->hops[hop]];

	count_stop(fabric, port, now);
	if (hop && atomic_add(&port->stranded, 1) >= QUEUE_PACKETS)
		stop(fabric, &fabric->ports[path->hops[hop - 1]], now);
}
