/* Begins a batch of copies, waits once for all of them, and gives each failure to its job. */
#include "memory/gpu/copier.h"

#include <string.h>

/* The engines hear of a batch only at its end, and should work on it during the next. */
#define BATCH_BYTES (1U << 20)
#define BATCH_COPIES 256
/* How far behind a copy that is kept back another is looked for that passes it. */
#define PASSING_REACH 64
#define WORD sizeof(uint64_t)

static void break_chain(struct bus *bus, const struct bus_copy *copy)
{
	if (copy->chain)
		bus->failed_chains[copy->chain % BUS_CHAINS] = copy->chain;
}

/* One that has passed others breaks its chain only in its turn, or it would fail those too. */
static void fail(struct bus *bus, uint64_t ticket, const char *cause)
{
	struct bus_copy *copy = bus_copy_of(bus, ticket);

	copy->over = true;
	if (copy->job && !copy->job->failure)
		copy->job->failure = cause;
	if (ticket <= bus->taken)
		break_chain(bus, copy);
}

/* So that no flag lands behind data that has not. */
static const char *check_chain(const struct bus *bus, const struct bus_copy *copy)
{
	if (copy->chain && bus->failed_chains[copy->chain % BUS_CHAINS] == copy->chain)
		return "an earlier copy of its QP has failed";
	return NULL;
}

static const char *verify(const struct bus_copy *copy)
{
	return copy->memory->ops->verify(copy->memory, copy->at, copy->length);
}

static const char *begin_part(const struct bus_copy *copy, uint32_t start, uint32_t end,
			      bool writing)
{
	return start == end ? NULL
			    : copy->memory->ops->begin(copy->memory, copy->at + start,
						       copy->bytes + start, end - start, writing);
}

/* A message's last bytes get a copy of their own, which cuts no word. */
static const char *begin_write(const struct bus_copy *copy)
{
	uint32_t tail = copy->ends ? COPY_TAIL + (copy->at + copy->length) % WORD : 0;
	uint32_t cut = copy->length - MIN(tail, copy->length);

	return begin_part(copy, 0, cut, true) ?: begin_part(copy, cut, copy->length, true);
}

static uint64_t value_of(const struct bus_copy *copy)
{
	uint64_t wide = 0;
	uint32_t narrow = 0;

	memcpy(copy->length == WORD ? (void *)&wide : (void *)&narrow, copy->bytes, copy->length);
	return wide | narrow;
}

/* No other copy comes between its read and its write, so it is atomic among all QPs. */
static const char *begin_update(const struct bus_copy *copy)
{
	struct bus_job *job = copy->job;
	const char *cause =
		begin_part(copy, 0, copy->length, false) ?: copy->memory->ops->await(copy->memory);

	if (cause)
		return cause;
	job->old = value_of(copy);

	uint64_t wide = job->update(job->old, job->argument);
	uint32_t narrow = (uint32_t)wide;

	memcpy(copy->bytes, copy->length == WORD ? (void *)&wide : (void *)&narrow, copy->length);
	return value_of(copy) == job->old ? NULL : begin_part(copy, 0, copy->length, true);
}

static const char *begin(const struct bus_copy *copy)
{
	if (copy->kind == BUS_UPDATE)
		return begin_update(copy);
	return copy->kind == BUS_WRITE ? begin_write(copy)
				       : begin_part(copy, 0, copy->length, false);
}

/*
 * Carries out the copies from `first` on that share a queue, up to `last`. Returns the next ticket.
 * Memory is verified before a copy, so that none reaches a later allocation at the same address.
 * A read is verified after it too. A write is not: a program that has seen it may free its memory.
 */
static uint64_t run_queue(struct bus *bus, uint64_t first, uint64_t last)
{
	struct far_memory *memory = bus_copy_of(bus, first)->memory;
	uint64_t end = first;
	bool begun = false;

	for (; end <= last && bus_copy_of(bus, end)->memory->queue == memory->queue; end++) {
		struct bus_copy *copy = bus_copy_of(bus, end);

		if (copy->over) {
			break_chain(bus, copy);
			continue;
		}

		const char *cause = check_chain(bus, copy) ?: verify(copy);

		begun |= !cause;
		if (cause || (cause = begin(copy)))
			fail(bus, end, cause);
	}

	const char *failure = begun ? memory->ops->await(memory) : NULL;

	for (uint64_t ticket = first; ticket < end; ticket++) {
		struct bus_copy *copy = bus_copy_of(bus, ticket);
		const char *cause = failure;

		if (!copy->over && !cause && copy->kind == BUS_READ)
			cause = verify(copy);
		if (!copy->over && cause)
			fail(bus, ticket, cause);
	}
	return end;
}

static bool is_kept_back(struct bus *bus, uint64_t ticket, nanos now)
{
	return ticket > bus->hurried && bus_copy_of(bus, ticket)->due > now;
}

/* The lock is held. */
static void take_batch(struct bus *bus, nanos now)
{
	uint64_t ticket = bus->taken, bytes = 0;

	while (ticket < bus->submitted && ticket - bus->landed < BATCH_COPIES &&
	       bytes < BATCH_BYTES && !is_kept_back(bus, ticket + 1, now))
		bytes += bus_copy_of(bus, ++ticket)->length;
	store_relaxed(&bus->taken, ticket);
}

static bool overlap(const struct bus_copy *one, const struct bus_copy *other)
{
	return one->at < other->at + other->length && other->at < one->at + one->length;
}

/* The lock is held. Returns 0 for none. Writes to the same bytes keep their order. */
static uint64_t find_passing(struct bus *bus)
{
	uint64_t ticket = bus->landed + 1, last = MIN(bus->submitted, bus->landed + PASSING_REACH);

	while (ticket <= last &&
	       (!bus_copy_of(bus, ticket)->passes || bus_copy_of(bus, ticket)->over))
		ticket++;
	if (ticket > last)
		return 0;
	for (uint64_t earlier = bus->landed + 1; earlier < ticket; earlier++)
		if (!bus_copy_of(bus, earlier)->over &&
		    overlap(bus_copy_of(bus, earlier), bus_copy_of(bus, ticket)))
			return 0;
	return ticket;
}

nanos copier_run(struct bus *bus, nanos now)
{
	lock_take(&bus->lock, RANK_BUS);
	take_batch(bus, now);

	uint64_t first = bus->landed + 1, last = bus->taken;
	uint64_t passing = first > last ? find_passing(bus) : 0;
	nanos due = first > bus->submitted ? NEVER : bus_copy_of(bus, first)->due;

	lock_release(&bus->lock, RANK_BUS);
	if (passing) {
		struct bus_copy *copy = bus_copy_of(bus, passing);

		run_queue(bus, passing, passing);
		/* It has landed, and so has no chain to break. */
		if (!copy->over)
			copy->chain = 0;
		copy->over = true;
		return 0;
	}
	if (first > last)
		return due;
	while (first <= last)
		first = run_queue(bus, first, last);
	return 0;
}

void copier_publish(struct bus *bus)
{
	lock_take(&bus->lock, RANK_BUS);
	if (bus->taken != bus->landed) {
		bus->unstaged = bus_copy_of(bus, bus->taken)->staged;
		store_release(&bus->landed, bus->taken);
	}
	lock_release(&bus->lock, RANK_BUS);
}
