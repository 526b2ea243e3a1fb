/* The engines' end of the bus: stages writes, gathers them into large copies, and lends blocks. */
#include "memory/gpu/bus.h"

#include <string.h>

#include "base/log.h"

static void lock(struct bus *bus)
{
	lock_take(&bus->lock, RANK_BUS);
}

static void unlock(struct bus *bus)
{
	lock_release(&bus->lock, RANK_BUS);
}

/* A copy's bytes never wrap, so the ring's last ones may be left out. */
static uint64_t padding_for(const struct bus *bus, uint64_t length)
{
	uint64_t rest = bus->ring_size - bus->staged % bus->ring_size;

	return length > rest ? rest : 0;
}

/* An empty bus starts again from the front, whose pages are in the cache. */
static bool make_room(struct bus *bus, uint64_t bytes, uint64_t copies)
{
	if (bus->landed == bus->submitted) {
		bus->base = bus->submitted;
		bus->staged = bus->unstaged = 0;
	}
	if (bus->submitted - bus->landed + copies <= BUS_COPIES &&
	    bus->staged - bus->unstaged + padding_for(bus, bytes) + bytes <= bus->ring_size)
		return true;
	bus->hurried = bus->submitted;
	return false;
}

static uint8_t *stage(struct bus *bus, uint64_t length)
{
	bus->staged += padding_for(bus, length) + length;
	return bus->staging + (bus->staged - length) % bus->ring_size;
}

/* Two messages are never joined, since the second may be the flag for the first. */
static bool continues(const struct bus_copy *last, const struct bus_copy *next)
{
	return last->kind == next->kind && next->kind != BUS_UPDATE && !last->ends &&
	       !last->passes && last->memory == next->memory && last->job == next->job &&
	       last->chain == next->chain && last->at + last->length == next->at &&
	       last->bytes + last->length == next->bytes;
}

static void append(struct bus *bus, const struct bus_copy *copy)
{
	struct bus_copy *last = bus_copy_of(bus, bus->submitted);

	if (bus->submitted > bus->taken && continues(last, copy)) {
		last->length += copy->length;
		last->ends = copy->ends;
	} else {
		last = bus_copy_of(bus, ++bus->submitted);
		*last = *copy;
	}
	last->staged = bus->staged;
}

/* For a write, copy.bytes are the caller's. */
static enum outcome submit(struct bus_copy copy, struct bus_job *job)
{
	struct bus *bus = copy.memory->bus;
	uint32_t staged = copy.kind == BUS_READ ? 0 : copy.length;

	copy.job = job->detached ? NULL : job;
	copy.chain = job->chain;
	copy.due = job->due;
	copy.passes = job->passes;
	lock(bus);

	bool fits = make_room(bus, staged, 1);

	if (fits) {
		if (copy.kind == BUS_WRITE)
			copy.bytes = memcpy(stage(bus, staged), copy.bytes, staged);
		else if (copy.kind == BUS_UPDATE)
			copy.bytes = stage(bus, staged);
		append(bus, &copy);
		job->ticket = bus->submitted;
		store_relaxed(&copy.memory->ticket, bus->submitted);
		if (copy.kind != BUS_WRITE && !copy.passes)
			bus->hurried = bus->submitted;
	}
	unlock(bus);
	bus->wake(bus);
	return fits ? ACCESS_DONE : ACCESS_PENDING;
}

static enum outcome refuse_at_once(const struct region *region)
{
	return refuse(ACCESS_FAULT,
		      "region %#x is in GPU memory, which a forked child cannot reach",
		      region->key);
}

static enum outcome transfer_far(const struct region *region, uint64_t at,
				 const struct transfer *transfer)
{
	if (!transfer->job)
		return refuse_at_once(region);
	if (!transfer->length)
		return ACCESS_DONE;
	return submit((struct bus_copy){ .memory = region->far,
					 .bytes = (uint8_t *)transfer->buffer,
					 .at = at,
					 .length = (uint32_t)transfer->length,
					 .kind = transfer->writing ? BUS_WRITE : BUS_READ,
					 .ends = transfer->mode & COPY_ENDS },
		      transfer->job);
}

static enum outcome update_far(const struct region *region, uint64_t at, word_update *update,
			       const void *argument, uint64_t *old)
{
	(void)at, (void)update, (void)argument;
	*old = 0;
	return refuse_at_once(region);
}

static enum outcome begin_update(const struct region *region, uint64_t at, uint64_t size,
				 struct bus_job *job)
{
	if (at % size)
		return ACCESS_MISALIGNED;
	return submit((struct bus_copy){ .memory = region->far,
					 .at = at,
					 .length = (uint32_t)size,
					 .kind = BUS_UPDATE },
		      job);
}

const struct backing far_backing = { .transfer = transfer_far,
				     .update = update_far,
				     .begin_update = begin_update };

/* Twice its bytes, since each of a packet's pieces is padded by itself. */
bool bus_has_room(struct bus *bus, uint32_t length)
{
	lock(bus);

	bool fits = make_room(bus, MIN(2ULL * length, bus->ring_size), length);

	unlock(bus);
	if (!fits)
		bus->wake(bus);
	return fits;
}

uint64_t bus_flush(struct bus *bus)
{
	lock(bus);

	uint64_t ticket = bus->submitted;
	bool is_news = bus->hurried != ticket;

	bus->hurried = ticket;
	unlock(bus);
	if (is_news)
		bus->wake(bus);
	return ticket;
}

struct bus_block *bus_take_block(struct bus *bus)
{
	struct bus_block *found = NULL;

	lock(bus);
	for (uint32_t i = 0; i < bus->block_count && !found; i++) {
		struct bus_block *block = &bus->blocks[i];

		if (block->taken || block->job.ticket > bus->landed)
			continue;
		*block = (struct bus_block){ .node = LIST_INIT(block->node),
					     .bytes = bus->staging + bus->ring_size +
						      (size_t)i * bus->block_size,
					     .taken = true };
		store_relaxed(&bus->blocks_taken, bus->blocks_taken + 1);
		found = block;
	}
	unlock(bus);
	return found;
}

void bus_give_block(struct bus *bus, struct bus_block *block)
{
	list_remove(&block->node);
	lock(bus);
	block->taken = false;
	store_relaxed(&bus->blocks_taken, bus->blocks_taken - 1);
	unlock(bus);
}
