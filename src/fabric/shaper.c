/* Keeps the clocks of each port's queues, which all senders of the lab advance. */
#include "fabric/shaper.h"

#include "fabric/storm.h"
#include "wire/packet.h"

/* Enough to keep a link busy while its sender waits for a core, and well short of a QP's timeout.
 */
#define MAX_BACKLOG_TIME (4 * MILLISECOND)

/* A switch's queue holds what its link sends in this time, and at least a few packets. */
#define QUEUE_TIME (2 * MILLISECOND)
#define MIN_QUEUE_BYTES (4 * (uint64_t)MAX_MTU)
/* Marks begin at this part of it, and their share grows to the second. A full queue marks all. */
#define MARKS_BEGIN_AT_PART 4
#define MOST_MARKS (ALWAYS / 2)

static bool is_lossy(const struct fabric *fabric, uint8_t traffic_class)
{
	return fabric->lossy >> (traffic_class >> 2) & 1;
}

static nanos time_for(uint64_t rate, uint64_t bytes)
{
	return rate ? bytes * 8 * SECOND / rate : 0;
}

uint64_t shaper_rate(const struct fabric *fabric, const struct fabric_path *path)
{
	uint64_t lowest = 0;

	for (uint32_t i = 0; i < path->count; i++) {
		uint64_t rate = load_relaxed(&fabric->ports[path->hops[i]].shape.rate);

		if (rate && (!lowest || rate < lowest))
			lowest = rate;
	}
	return lowest;
}

/* A switch tells a host of its backlog by pauses. On a flat rail the host just looks. */
nanos shaper_pushback(const struct fabric *fabric, const struct fabric_path *path,
		      uint8_t traffic_class, nanos now)
{
	bool lossy = is_lossy(fabric, traffic_class);
	nanos until = 0;

	for (uint32_t i = 0; i < path->count && (!i || fabric->flat); i++)
		until = MAX(until,
			    load_relaxed(&fabric->ports[path->hops[i]].queues[lossy].busy_until));
	if (until <= now + MAX_BACKLOG_TIME)
		return 0;
	/* Paused hosts take equal turns only if each goes on as soon as it may. */
	return until - now - (fabric->flat ? MAX_BACKLOG_TIME / 2 : MAX_BACKLOG_TIME);
}

static void end_at(struct fabric_path *path, uint32_t hop, enum path_end end)
{
	path->end = end;
	path->last = path->hops[hop];
	path->count = hop;
}

bool shaper_loses(const struct fabric *fabric, struct fabric_path *path, uint32_t first,
		  uint64_t *random)
{
	uint64_t lot = 0;

	for (uint32_t i = first; i < path->count; i++) {
		uint64_t loss = load_relaxed(&fabric->ports[path->hops[i]].shape.loss);

		/* With one lot for both its links, a flat rail has the higher loss of the two. */
		if (i == first || (loss && !fabric->flat))
			lot = next_random(random) >> 32;
		if (lot < loss) {
			end_at(path, i, PATH_LOSS);
			return true;
		}
	}
	return false;
}

static nanos delay_of(const struct fabric *fabric, const struct fabric_path *path)
{
	nanos total = 0;

	for (uint32_t i = 0; i < path->count; i++) {
		nanos delay = load_relaxed(&fabric->ports[path->hops[i]].shape.delay);

		total = fabric->flat ? MAX(total, delay) : total + delay;
	}
	return total;
}

/* Returns when the packet's last bit has passed. */
static nanos take_turn(nanos *busy_until, nanos time, nanos now)
{
	nanos old = load_relaxed(busy_until), end;

	do
		end = MAX(old, now) + time;
	while (time && !__atomic_compare_exchange_n(busy_until, &old, end, true, __ATOMIC_RELAXED,
						    __ATOMIC_RELAXED));
	return end;
}

static bool draws_mark(nanos backlog, nanos room, uint64_t *random)
{
	nanos least = room / MARKS_BEGIN_AT_PART;

	return backlog > least &&
	       (backlog >= room ||
		next_random(random) >> 32 < MOST_MARKS * (backlog - least) / (room - least));
}

static void pause_port(struct fabric *fabric, struct fabric_port *port, nanos until, nanos now)
{
	struct port_queue *queue = &port->queues[false];

	for (nanos old = load_relaxed(&queue->busy_until); old < until;) {
		if (!__atomic_compare_exchange_n(&queue->busy_until, &old, until, true,
						 __ATOMIC_RELAXED, __ATOMIC_RELAXED))
			continue;
		store_relaxed(&queue->paused_until, until);
		fabric_count_pause(fabric, port, 1,
				   until / MICROSECOND - MAX(old, now) / MICROSECOND);
		return;
	}
}

/* A pause stops a whole class on its link, and so also the flows that are bound elsewhere. */
static void pause_upstream(struct fabric *fabric, const struct fabric_path *path,
			   const nanos *holds, nanos now)
{
	nanos until = 0;

	for (uint32_t i = path->count; i-- > 1;) {
		until = MAX(until, holds[i]);
		if (until > now)
			pause_port(fabric, &fabric->ports[path->hops[i - 1]], until, now);
	}
}

/* A packet that is being walked along its path. */
struct walk {
	struct cargo cargo;
	bool lossy, marked;
	nanos now;
	nanos ready; /* when it has passed all ports so far */
	uint64_t *random;
};

/* Returns false if the queue has no room. Sets `hold` if the ports before it must pause till then.
 */
static bool pass_port(struct walk *walk, struct fabric_port *port, nanos *hold)
{
	struct port_queue *queue = &port->queues[walk->lossy];
	uint64_t rate = load_relaxed(&port->shape.rate);
	nanos room = MAX(QUEUE_TIME, time_for(rate, MIN_QUEUE_BYTES));
	nanos time = time_for(rate, walk->cargo.bytes), busy = load_relaxed(&queue->busy_until);
	/* Turns are taken ahead of time. Those of packets that are still upstream fill no queue. */
	nanos fed = MAX(walk->ready, load_relaxed(&queue->fed_until));
	nanos backlog = node_is_switch(port->node) && busy > fed ? busy - fed : 0;

	if (walk->lossy && backlog >= room)
		return false;
	if ((walk->cargo.traffic_class & ECN_MASK) && draws_mark(backlog, room, walk->random)) {
		fabric_count(port, COUNT_ECN_MARKED, 1);
		walk->marked = true;
	}
	/* The two queues share the link evenly. */
	if (load_relaxed(&port->queues[!walk->lossy].busy_until) > walk->now)
		time *= 2;

	nanos end = take_turn(&queue->busy_until, time, walk->now);

	if (end > walk->now && MIN(walk->ready, end) > load_relaxed(&queue->fed_until))
		store_relaxed(&queue->fed_until, MIN(walk->ready, end));
	walk->ready = MAX(walk->ready, end);
	if (load_relaxed(&queue->paused_until) > walk->now)
		*hold = end;
	else
		*hold = backlog >= room ? end - room : 0;
	return true;
}

struct passage shaper_cross(struct fabric *fabric, struct fabric_path *path, struct cargo cargo,
			    nanos now, uint64_t *random)
{
	struct walk walk = { .cargo = cargo,
			     .lossy = is_lossy(fabric, cargo.traffic_class),
			     .now = now,
			     .ready = now,
			     .random = random };
	uint32_t stopped = walk.lossy || cargo.express ? path->count : storm_find(fabric, path);
	nanos holds[MAX_HOPS];

	if (stopped < path->count) {
		storm_strand(fabric, path, stopped, now);
		end_at(path, stopped, PATH_STORM);
	}
	if (path->end || shaper_loses(fabric, path, 0, random))
		return (struct passage){ 0 };
	for (uint32_t i = 0; !cargo.express && i < path->count; i++)
		if (!pass_port(&walk, &fabric->ports[path->hops[i]], &holds[i]))
			end_at(path, i, PATH_QUEUE_FULL);
	if (!cargo.express && !walk.lossy && !fabric->flat)
		pause_upstream(fabric, path, holds, now);

	nanos arrival = walk.ready + delay_of(fabric, path);

	return (struct passage){ .arrival = arrival > now ? arrival : 0, .marked = walk.marked };
}
