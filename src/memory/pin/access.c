/* Copies extent by extent, and through /proc where the program has protected its pages. */
#include "memory/pin/access.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/log.h"
#include "base/sys.h"
#include "memory/pin/extents.h"

#define MOVE_NAP (50 * MICROSECOND)

/* A part of an access that lies in one extent. */
struct piece {
	uintptr_t address;
	uint64_t length;
	unsigned int flags; /* the extent's */
};

static enum outcome find_piece(const struct pin *pin, uint64_t at, uint64_t length,
			       struct piece *piece)
{
	const struct range *home = ranges_find(&pin->extents, at, at + 1, NULL);

	if (!home)
		return ACCESS_FAULT;

	const struct extent *extent = extent_from(home);

	*piece = (struct piece){ .address = extent->now.start + (at - home->start),
				 .length = MIN(length, home->end - at),
				 .flags = extent->flags };
	return extent->flags & EXTENT_MOVING ? ACCESS_PENDING : ACCESS_DONE;
}

static COLD void report(const struct region *region, uint64_t at, uint64_t length)
{
	region->pin->reported = true;
	finding(FINDING_REGION,
		"memory region %#x, from %s: its %" PRIu64 " bytes at %#" PRIx64
		" are used after they were unmapped, freed or discarded; the region keeps its old pages, as on a card",
		region->key, region->origin ? region->origin : "ibv_reg_mr()", length, at);
}

/* Looks at the whole range first, so that an access that cannot be made now changes nothing. */
static enum outcome check_pieces(const struct region *region, uint64_t at, uint64_t length,
				 bool by_program)
{
	const struct pin *pin = region->pin;
	struct piece piece;

	for (uint64_t done = 0; done < length; done += piece.length) {
		enum outcome outcome = find_piece(pin, at + done, length - done, &piece);

		if (outcome == ACCESS_FAULT)
			explain("memory region %#x has lost its page at %#" PRIx64 ": %s",
				region->key, at + done, pin->loss);
		if (outcome)
			return outcome;
		if (checking && by_program && !pin->reported && piece.address != at + done &&
		    !(piece.flags & EXTENT_ALIAS))
			report(region, at, length);
	}
	return ACCESS_DONE;
}

/* Under `extents_lock`. */
static int memory_fd = -1;

void pins_open_memory(void)
{
	if (memory_fd < 0)
		fd_keep(&memory_fd, sys_open("/proc/thread-self/mem", O_RDWR));
}

void pins_close_memory(void)
{
	fd_drop(&memory_fd);
}

/* As a debugger does. That reaches private pages whatever their protection. */
static bool force(uintptr_t address, const struct transfer *transfer)
{
	long call = transfer->writing ? SYS_pwrite64 : SYS_pread64;
	uint64_t tail = transfer_tail(transfer), body = transfer->length - tail;
	int saved_errno = errno;

	pins_open_memory();

	bool done = syscall(call, memory_fd, transfer->buffer, body, address) == (long)body &&
		    syscall(call, memory_fd, transfer->buffer + body, tail, address + body) ==
			    (long)tail;

	if (done)
		transfer_sum(transfer);
	else
		explain("the program has protected its memory at %#" PRIxPTR
			", and /proc/self/mem does not reach it",
			address);
	errno = saved_errno;
	return done;
}

static enum outcome transfer_piece(const struct region *region, const struct piece *piece,
				   const struct transfer *transfer)
{
	if (piece->flags & EXTENT_PROTECTED && force(piece->address, transfer))
		return ACCESS_DONE;
	return address_backing.transfer(region, piece->address, transfer);
}

static enum outcome transfer_pinned(const struct region *region, uint64_t at,
				    const struct transfer *transfer)
{
	struct transfer part = *transfer;
	struct piece piece = { 0 };

	extents_take_lock();

	enum outcome outcome = check_pieces(region, at, transfer->length, !transfer->by_observer);

	for (uint64_t end = at + transfer->length; at < end && !outcome; at += part.length) {
		find_piece(region->pin, at, end - at, &piece);
		part.length = piece.length;
		outcome = transfer_piece(region, &piece, &part);
		part.buffer += part.length;
	}
	extents_release_lock();
	return outcome;
}

/* The lock makes it atomic: the page is private, and the processor cannot write to it. */
static bool force_update(uintptr_t address, word_update *update, const void *argument,
			 uint64_t *old)
{
	if (address % sizeof(*old) ||
	    !force(address, &(struct transfer){ .buffer = (char *)old, .length = sizeof(*old) }))
		return false;

	uint64_t value = update(*old, argument);

	return force(address, &(struct transfer){ .buffer = (char *)&value,
						  .length = sizeof(value),
						  .writing = true });
}

static enum outcome update_pinned(const struct region *region, uint64_t at, word_update *update,
				  const void *argument, uint64_t *old)
{
	struct piece piece;

	extents_take_lock();

	enum outcome outcome = check_pieces(region, at, sizeof(*old), true);

	if (!outcome && !find_piece(region->pin, at, sizeof(*old), &piece) &&
	    !(piece.flags & EXTENT_PROTECTED && force_update(piece.address, update, argument, old)))
		outcome = address_backing.update(region, piece.address, update, argument, old);
	extents_release_lock();
	return outcome;
}

const struct backing pin_backing = { .transfer = transfer_pinned,
				     .update = update_pinned,
				     .has_addresses = true };

bool pin_visit(const struct pin *pin, uint64_t at, uint64_t length,
	       bool (*visit)(uintptr_t address, uint64_t length))
{
	uint32_t changes = 0;
	bool done = true;

	for (uint64_t offset = 0;;) {
		struct piece piece = { 0 };

		extents_take_lock();
		if (pin->changes != changes) {
			changes = pin->changes;
			offset = 0;
			done = true;
		}

		bool ends = offset == length || !done;
		enum outcome outcome =
			ends ? ACCESS_DONE : find_piece(pin, at + offset, length - offset, &piece);

		extents_release_lock();
		if (ends)
			return done;
		if (outcome == ACCESS_PENDING) {
			sys_sleep(MOVE_NAP);
			continue;
		}
		done = !outcome && !(piece.flags & EXTENT_COPIED) &&
		       visit(piece.address, piece.length);
		offset += piece.length;
	}
}
