/* Makes the bus with the first such region, and runs the copier for as long as there is one. */
#include "device/gpu.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/log.h"
#include "base/sys.h"
#include "client/exit.h"
#include "client/thread.h"
#include "device/gates.h"
#include "device/lanes.h"
#include "memory/gpu/allocations.h"
#include "memory/gpu/copier.h"
#include "memory/gpu/driver.h"
#include "memory/gpu/teardown.h"

#define RING_SIZE (16U << 20)
#define BLOCK_BYTES (256U << 10)
#define SCRATCH_AT (RING_SIZE + (size_t)BUS_BLOCKS * BLOCK_BYTES)
#define STAGING_SIZE (SCRATCH_AT + GPU_SCRATCH_SIZE)
#define LANDING_NAP (20 * MICROSECOND)
/* How long exit() waits for the copies that are under way. */
#define EXIT_LIMIT (5 * SECOND)

/* These two are under the card's mutex. The bus stays for the life of the process. */
static struct bus *bus;
static uint32_t users;

/* A futex. The copier sets it to DOZING, and whoever has news to STIRRED. */
static uint32_t mood OWN_LINE;
enum {
	AWAKE,
	DOZING,
	STIRRED
};

/* The lanes have heard of all copies up to this ticket. Atomic. */
static uint64_t told;

static nanos (*chore)(uint8_t *scratch, nanos now); /* atomic */

void gpu_set_chore(nanos (*new_chore)(uint8_t *scratch, nanos now))
{
	store_release(&chore, new_chore);
}

bool gpu_has_copier(void)
{
	return !cuda_is_forbidden();
}

void gpu_stir(void)
{
	full_fence();
	if (load_relaxed(&mood) != STIRRED && atomic_swap(&mood, STIRRED) == DOZING)
		syscall(SYS_futex, &mood, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void stir(struct bus *unused)
{
	(void)unused;
	gpu_stir();
}

static void doze(nanos duration)
{
	struct timespec timeout = { .tv_sec = (time_t)(duration / SECOND),
				    .tv_nsec = (long)(duration % SECOND) };
	uint32_t awake = AWAKE;

	if (__atomic_compare_exchange_n(&mood, &awake, DOZING, false, __ATOMIC_SEQ_CST,
					__ATOMIC_RELAXED))
		syscall(SYS_futex, &mood, FUTEX_WAIT_PRIVATE, DOZING,
			duration == NEVER ? NULL : &timeout, NULL, 0);
}

static void tell_lanes(void)
{
	copier_publish(bus);
	full_fence();
	for_each_lane(lane, &card.table, ALL_LANES)
		lane_resume_gates(lane);
	store_release(&told, load_relaxed(&bus->landed));
}

static void run(struct worker *worker)
{
	prctl(PR_SET_TIMERSLACK, MICROSECOND, 0L, 0L, 0L);
	for (;;) {
		store_fenced(&mood, AWAKE);
		if (load_acquire(&worker->stopping))
			return;
		teardown_begin_turn();

		nanos now = sys_now(), next = copier_run(bus, now);

		if (!next)
			tell_lanes();
		if (load_acquire(&chore)) {
			nanos due = load_relaxed(&chore)(bus->staging + SCRATCH_AT, now);

			next = MIN(next, due);
			now = sys_now();
		}
		teardown_end_turn();
		if (next > now)
			doze(next == NEVER ? NEVER : next - now);
	}
}

static void wake(struct worker *worker)
{
	(void)worker;
	gpu_stir();
}

static struct worker copier = { .name = "urnic-gpu", .run = run, .wake = wake };

/* A kernel may see a WRITE, and its program end, before the ACK has left. */
static void finish_at_exit(void)
{
	if (!load_acquire(&bus) || cuda_is_forbidden())
		return;

	uint64_t ticket = bus_flush(bus);

	for (nanos began = sys_now();
	     load_acquire(&told) < ticket && sys_now() - began < EXIT_LIMIT;)
		sys_sleep(LANDING_NAP);
}

/* The copies are the parent's, and so is the staging area. */
static void in_child(void)
{
	cuda_forbid();
	copier.running = false;
	card.commons.bus = NULL;
}

/* A child's copy of a pinned page could leave the parent with the one that the GPU does not see. */
static int make_bus(void)
{
	struct bus *made = sys_pages(sizeof(*made));
	uint8_t *staging = made ? sys_pages(STAGING_SIZE) : NULL;

	if (!staging) {
		sys_unmap(made, sizeof(*made));
		return ENOMEM;
	}
	syscall(SYS_madvise, staging, STAGING_SIZE, MADV_DONTFORK);
	made->staging = staging;
	made->ring_size = RING_SIZE;
	made->block_size = BLOCK_BYTES;
	made->block_count = BUS_BLOCKS;
	made->wake = stir;
	store_release(&bus, made);
	return 0;
}

static void finish_before_driver(int status, void *unused)
{
	(void)status;
	(void)unused;
	finish_work();
}

static void register_hooks(void)
{
	pthread_atfork(NULL, NULL, in_child);
	on_process_end(EXIT_GPU, finish_at_exit);
	/* It runs before the driver's own functions, since it is registered after them. */
	on_exit(finish_before_driver, NULL);
}

static void count_down(void)
{
	card_lock();
	if (!--users) {
		worker_stop(&copier);
		card.commons.bus = NULL;
	}
	card_unlock();
}

static int count_up(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	card_lock();
	users++;

	int err = (bus ? 0 : make_bus()) ?: worker_start(&copier);

	for_each_lane(lane, &card.table, ALL_LANES)
		err = err ?: lane_use_bus(lane, bus);
	if (!err)
		card.commons.bus = bus;
	card_unlock();
	if (!err) {
		pthread_once(&once, register_hooks);
		return 0;
	}
	count_down();
	return refuse(ENOMEM, "registration failed: no memory or no thread for copies to the GPU");
}

int gpu_adopt(struct region *region, bool mapped)
{
	uint64_t length = MAX(region->length, 1);

	region->far = NULL;
	if (!gpu_has_range(region->base, length, mapped))
		return 0;

	int err = reentered() ? EDEADLK : count_up();

	if (err)
		return err;
	if (gpu_hook_linked_calls)
		gpu_hook_linked_calls();
	region->far = gpu_memory_open(bus, STAGING_SIZE, region->base, length);
	if (!region->far) {
		err = errno;
		count_down();
		return err;
	}
	region->backing = &far_backing;
	return 0;
}

void gpu_name(const struct region *region)
{
	if (region->far)
		gpu_memory_name(region->far, region->key, region->origin);
}

static void await_ticket(uint64_t ticket)
{
	if (!ticket || !gpu_has_copier() || bus_has_landed(bus, ticket))
		return;
	bus_flush(bus);
	while (!bus_has_landed(bus, ticket))
		sys_sleep(LANDING_NAP);
}

void gpu_await(const struct far_memory *memory)
{
	await_ticket(memory ? load_relaxed(&memory->ticket) : 0);
}

void gpu_await_all(void)
{
	if (load_acquire(&bus) && gpu_has_copier())
		await_ticket(bus_flush(bus));
}

void gpu_release(struct far_memory *memory)
{
	if (!memory)
		return;
	gpu_await(memory);
	gpu_memory_close(memory);
	count_down();
}
