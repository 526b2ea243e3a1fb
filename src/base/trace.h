/*
 * Recording events for --trace. Each thread writes to a block of its own, so an event needs no
 * lock, no atomic operation and no system call, and may be recorded under any lock.
 */
#pragma once
#include "base/trace_layout.h"

#define TRACE_PREFETCH_BYTES (8 * CACHE_LINE)

/* Whether this process records. Every trace point is behind it. */
extern bool tracing;

static inline bool trace_is_on(void)
{
	return unlikely(load_relaxed(&tracing));
}

/* Starts this process's part, unless it has one. A failure gets a line, and the program goes on. */
void trace_open(const char *trace, uint32_t mebibytes);

/* Fills in the header's boot id and its clock, with the present as `first` and `latest`. */
void trace_read_clock(struct trace_header *header);

extern THREAD_LOCAL struct trace_thread {
	struct trace_block *block;
	uint64_t serial;     /* that block's, unless another thread has taken it over */
	uint64_t last_ticks; /* as trace_now() gave them */
	bool holds_clock;    /* see trace_hold_clock() */
} trace_thread;

extern bool trace_by_cycles;
uint64_t trace_slow_ticks(void);
struct trace_block *trace_take_block(void);

/* The processor's counter where the kernel trusts that too, or else nanoseconds. */
static inline uint64_t trace_ticks(void)
{
#if defined(__x86_64__)
	if (likely(trace_by_cycles))
		return __builtin_ia32_rdtsc();
#endif
	return trace_slow_ticks();
}

static inline uint64_t trace_now(void)
{
	if (!trace_thread.holds_clock)
		trace_thread.last_ticks = trace_ticks();
	return trace_thread.last_ticks;
}

/*
 * Until it is let go, trace_now() stays at the present. That is for a few small packets that are
 * all here already, since reading the counter takes as long as the rest of two events.
 */
static inline void trace_hold_clock(bool holds)
{
	trace_now();
	trace_thread.holds_clock = holds;
}

/* For an event that follows this thread's last within a few dozen instructions. */
static inline uint64_t trace_just_now(void)
{
	return trace_thread.last_ticks;
}

/* `event.subject` is only the QP. */
static inline void trace_add(enum trace_kind kind, struct trace_event event)
{
	struct trace_block *block = trace_thread.block;
	uint32_t count = block ? load_relaxed(&block->count) : TRACE_BLOCK_EVENTS;

	if (unlikely(count >= TRACE_BLOCK_EVENTS ||
		     load_relaxed(&block->serial) != trace_thread.serial)) {
		block = trace_take_block();
		count = 0;
	}

	struct trace_event *place = &block->events[count];

	/* The next lock would otherwise wait for these stores. It may reach into the next block. */
	prefetch_for_writing((const void *)((uintptr_t)place + TRACE_PREFETCH_BYTES));
	store_relaxed(&place->ticks, event.ticks);
	store_relaxed(&place->value, event.value);
	store_relaxed(&place->subject, event.subject | (uint32_t)kind << TRACE_KIND_SHIFT);
	store_relaxed(&place->number, event.number);
	store_relaxed(&place->length, event.length);
	store_relaxed(&place->detail, event.detail);
	store_release(&block->count, count + 1);
}

void trace_add_mark(enum trace_kind kind, struct trace_event event);

/* For an event off the hot path. Takes the members of a struct trace_event, but for the time. */
#define trace_mark(kind, ...) \
	(trace_is_on() ? trace_add_mark(kind, (struct trace_event){ __VA_ARGS__ }) : (void)0)

void trace_add_poll(uint32_t qpn, uint32_t position, bool is_receive);
