/* The table of flushes, and their writing by msync(). */
#include "memory/flusher.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "host/memory_map.h"
#include "memory/pin/access.h"

#define MAX_FLUSHES 256
#define REVOKE_NAP (200 * MICROSECOND)

enum flush_state {
	FLUSH_FREE,
	FLUSH_WAITING,
	FLUSH_RUNNING,
	FLUSH_DONE,
	FLUSH_FAILED,
};

struct flush {
	enum flush_state state;
	uint32_t ticket;
	const struct region *region; /* only compared, since it may change */
	const struct pin *pin;
	bool on_demand;
	uint64_t at, length;
};

/* `lock` covers all of it. */
static struct {
	struct lock lock;
	uint32_t news; /* counts the calls of flusher_wake(); a futex */
	uint32_t last_ticket;
	struct flush flushes[MAX_FLUSHES]; /* by their tickets' low bits */
} flusher;

void flusher_wake(void)
{
	atomic_add(&flusher.news, 1);
	syscall(SYS_futex, &flusher.news, FUTEX_WAKE_PRIVATE, 1);
}

/* A result that nobody has come for gives way. Its QP then only flushes again. */
static struct flush *find_place(void)
{
	for (int tried = 0; tried < MAX_FLUSHES; tried++) {
		struct flush *flush = &flusher.flushes[++flusher.last_ticket % MAX_FLUSHES];

		if (flusher.last_ticket && flush->state != FLUSH_WAITING &&
		    flush->state != FLUSH_RUNNING)
			return flush;
	}
	return NULL;
}

enum outcome flusher_ask(const struct region *region, uint64_t at, uint64_t length,
			 uint32_t *ticket)
{
	struct flush *flush = &flusher.flushes[*ticket % MAX_FLUSHES];
	enum outcome outcome = ACCESS_PENDING;

	lock_take(&flusher.lock, RANK_FLUSHES);

	bool is_new = !flush->state || flush->ticket != *ticket || flush->region != region ||
		      flush->at != at || flush->length != length;

	if (is_new && (flush = find_place())) {
		*ticket = flusher.last_ticket;
		*flush = (struct flush){ .state = FLUSH_WAITING,
					 .ticket = *ticket,
					 .region = region,
					 .pin = region->pin,
					 .on_demand = region->access & IBV_ACCESS_ON_DEMAND,
					 .at = at,
					 .length = length };
	} else if (!is_new && flush->state >= FLUSH_DONE) {
		outcome = flush->state == FLUSH_DONE ? ACCESS_DONE : ACCESS_FAULT;
		flush->state = FLUSH_FREE;
		*ticket = 0;
	}
	lock_release(&flusher.lock, RANK_FLUSHES);
	if (is_new)
		flusher_wake();
	return outcome;
}

/* ENOMEM means holes, which an on-demand region may have. The rest is written all the same. */
static bool write_back(uintptr_t address, uint64_t length)
{
	uintptr_t offset = address % (uintptr_t)getpagesize();

	return !syscall(SYS_msync, address - offset, MIN(length, INTPTR_MAX) + offset, MS_SYNC) ||
	       errno == ENOMEM;
}

static bool carry_out(const struct flush *flush)
{
	if (flush->pin)
		return pin_visit(flush->pin, flush->at, flush->length, write_back);
	return (!flush->on_demand || memory_has_files(flush->at, flush->length)) &&
	       write_back(flush->at, flush->length);
}

static struct flush *oldest_waiting(void)
{
	for (uint32_t i = 1; i <= MAX_FLUSHES; i++) {
		struct flush *flush = &flusher.flushes[(flusher.last_ticket + i) % MAX_FLUSHES];

		if (flush->state == FLUSH_WAITING)
			return flush;
	}
	return NULL;
}

bool flusher_step(void)
{
	lock_take(&flusher.lock, RANK_FLUSHES);

	struct flush *flush = oldest_waiting();

	if (flush)
		flush->state = FLUSH_RUNNING;
	lock_release(&flusher.lock, RANK_FLUSHES);
	if (!flush)
		return false;

	bool done = carry_out(flush);

	lock_take(&flusher.lock, RANK_FLUSHES);
	flush->state = done ? FLUSH_DONE : FLUSH_FAILED;
	lock_release(&flusher.lock, RANK_FLUSHES);
	return true;
}

void flusher_run(const bool *stopping)
{
	for (;;) {
		uint32_t news = load_acquire(&flusher.news);

		if (load_acquire(stopping))
			return;
		if (!flusher_step())
			syscall(SYS_futex, &flusher.news, FUTEX_WAIT_PRIVATE, news, NULL);
	}
}

/* Returns whether none of them is running. */
static bool forget(const struct region *region)
{
	bool forgotten = true;

	lock_take(&flusher.lock, RANK_FLUSHES);
	for (struct flush *flush = flusher.flushes; flush < flusher.flushes + MAX_FLUSHES;
	     flush++) {
		if (flush->region == region && flush->state == FLUSH_RUNNING)
			forgotten = false;
		else if (flush->region == region)
			flush->state = FLUSH_FREE;
	}
	lock_release(&flusher.lock, RANK_FLUSHES);
	return forgotten;
}

void flusher_revoke(const struct region *region)
{
	while (!forget(region))
		sys_sleep(REVOKE_NAP);
}

void flusher_forked(void)
{
	if (flusher.last_ticket || lock_is_held(&flusher.lock))
		memset(&flusher, 0, sizeof(flusher));
}
