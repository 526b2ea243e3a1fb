/* Makes and ends pins, with the checks that Linux makes when it pins a region. */
#include "pin/pin.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sandbox.h"
#include "base/sys.h"
#include "client/fork.h"
#include "host/memory_map.h"
#include "pin/access.h"
#include "pin/marks.h"
#include "pin/stale.h"
#include "pin/uring.h"

/* An allocator may hold a lock that fork() waits for while it has ours, so its wait ends after 0.1
 * s. */
#define ALLOCATOR_LOCK_TRIES 2000
#define ALLOCATOR_LOCK_NAP (50 * MICROSECOND)

struct list pins = LIST_INIT(pins);
struct lock pins_lock;
static bool userfaultfd_is_theirs;

/* The pages and the marks stay the parent's. */
static void in_child(void)
{
	list_for_each(pin, &pins, struct pin, node) {
		pin->slot_count = 0;
		pin->marked = false;
	}
	pins_lock.waiters = 0;
	uring_close();
	marks_close(userfaultfd_is_theirs);
}

static void prepare_for_fork(void)
{
	static const struct fork_hooks hooks = { pins_take_lock, pins_release_lock, in_child };

	on_fork(FORK_PINS, &hooks);
}

/* Linux brings every page in. For --check alone, the last tells enough. */
static int bring_in(const struct pin *pin, bool writable)
{
	uintptr_t start = strict ? pin->start : pin->end - (uintptr_t)getpagesize();
	int advice = strict && writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	/* The first call fails before Linux 5.14, which has no such advice. */
	if (syscall(SYS_madvise, start, 0L, advice) ||
	    !syscall(SYS_madvise, start, pin->end - start, advice))
		return 0;
	return mistake(errno == ENOMEM ? ENOMEM : EFAULT,
		       "registration: the pages at %#" PRIxPTR
		       " cannot be pinned: they pass the end of their file, or are a device's",
		       pin->start);
}

static void let_go(struct pin *pin)
{
	while (pin->slot_count)
		uring_unpin(pin->slots[--pin->slot_count]);
}

/* Returns 0, or an errno with nothing kept. */
static int keep(struct pin *pin, uintptr_t end)
{
	int err = 0;

	for (uintptr_t at = pin->start; at < end && !err; at += URING_SLOT_BYTES) {
		err = uring_pin(at, MIN(end - at, URING_SLOT_BYTES), &pin->slots[pin->slot_count]);
		pin->slot_count += !err;
	}
	if (err)
		let_go(pin);
	return err;
}

/* For --check alone. Whether a file's pages may be pinned depends on its file system, so one is
 * tried. */
static int try_first_page(struct pin *pin)
{
	struct mapping mapping;
	int err = memory_find_mapping(pin->start, &mapping) && mapping.shared
			  ? keep(pin, pin->start + (uintptr_t)getpagesize())
			  : 0;

	let_go(pin);
	return err;
}

static const char *reason_not_kept(int err)
{
	if (err == ENOMEM)
		return "the real `ulimit -l`, which all of this user's processes share for io_uring, is used up";
	if (err == EFAULT || err == EOPNOTSUPP)
		return "io_uring pins no read-only or file-backed memory";
	return err == ENOSPC ? "io_uring pins only 16,384 regions"
			     : "this host forbids or lacks io_uring";
}

/* --check alone says nothing: scripts take any line of it for a fault of the program. */
static void tell_what_is_missed(int err, bool watched)
{
	if (strict && err && watched)
		say_once(
			"--strict cannot keep some regions' pages: %s; pages that the program unmaps from them read as zeros",
			reason_not_kept(err));
	else if (strict && err)
		say_once(
			"--strict cannot keep or watch some regions' pages: %s, and userfaultfd is not to be had; those regions follow their addresses",
			reason_not_kept(err));
	else if (strict && checking && !watched)
		say_once(
			"--check cannot see some regions' pages being unmapped: userfaultfd is not to be had");
}

/* The lock is held. */
static int hold(struct pin *pin, bool writable)
{
	int err = strict ? keep(pin, pin->end) : try_first_page(pin);

	if (err == EFAULT && writable &&
	    mistake(true,
		    "registration: the pages at %#" PRIxPTR
		    " cannot be pinned for writing: they are a shared mapping of a file on disk",
		    pin->start))
		return EFAULT;
	tell_what_is_missed(err, stale_watch(pin));
	list_append(&pins, &pin->node);
	return 0;
}

int pin_region(struct region *region)
{
	if (!wary() || region->access & IBV_ACCESS_ON_DEMAND)
		return 0;

	uintptr_t page = (uintptr_t)getpagesize(), start = region->base - region->base % page;
	uintptr_t end = align_up(region->base + region->length, page);
	struct pin *pin = calloc(1, sizeof(*pin) + ((end - start) / URING_SLOT_BYTES + 1) *
							   sizeof(*pin->slots));
	bool writable = region_is_writable(region);

	if (!pin)
		return refuse(ENOMEM, "registration failed: no memory");
	*pin = (struct pin){ pin_backing, .start = start, .end = end };
	sandbox_init();
	prepare_for_fork();

	int err = memlock_charge(&pin->charge, end - start, "registration")
			  ?: bring_in(pin, writable);

	if (!err) {
		pins_take_lock();
		err = hold(pin, writable);
		pins_release_lock();
	}
	if (err) {
		memlock_refund(&pin->charge);
		free(pin);
		return err;
	}
	region->backing = &pin->backing;
	return 0;
}

static bool is_pin(const struct backing *backing)
{
	return backing && backing->transfer == pin_backing.transfer;
}

void pin_set_origin(const struct backing *backing, const char *origin)
{
	if (is_pin(backing))
		container_of((struct backing *)backing, struct pin, backing)->origin = origin;
}

void pin_release(const struct backing *backing)
{
	if (!is_pin(backing))
		return;

	struct pin *pin = container_of((struct backing *)backing, struct pin, backing);

	pins_take_lock();
	list_remove(&pin->node);
	let_go(pin);
	pins_release_lock();
	stale_forget(pin);
	memlock_refund(&pin->charge);
	free(pin);
}

void pins_tidy(void)
{
	if (!wary())
		return;
	prepare_for_fork();
	pins_take_lock();
	if (list_empty(&pins)) {
		uring_close();
		marks_close(userfaultfd_is_theirs);
	}
	pins_release_lock();
}

void pins_note_discarded(uintptr_t start, size_t length)
{
	uintptr_t end = align_up(start + length, (uintptr_t)getpagesize());
	struct mapping mapping;
	int tries = 0;

	if (!wary() || reentered_at(RANK_PINS))
		return;
	for (; !lock_try_now(&pins_lock, RANK_PINS); sys_sleep(ALLOCATOR_LOCK_NAP))
		if (++tries == ALLOCATOR_LOCK_TRIES)
			return;
	/* A shared mapping gets the same pages back. */
	list_for_each(pin, &pins, struct pin, node)
		if (pin->start < end && start < pin->end &&
		    memory_find_mapping(MAX(start, pin->start), &mapping) && !mapping.shared)
			stale_note(pin, start, MIN(end, mapping.end));
	pins_release_lock();
}

void pins_leave_userfaultfd(void)
{
	if (!wary() || reentered_at(RANK_PINS))
		return;
	prepare_for_fork();
	pins_take_lock();
	userfaultfd_is_theirs = true;
	marks_close(true);
	pins_release_lock();
}
