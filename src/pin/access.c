/*
 * With --strict an access goes to the pages that were kept, or else to a stand-in for those that
 * are gone. With --check alone it goes to the address, as it does by default.
 */
#include "pin/access.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"
#include "pin/marks.h"
#include "pin/stale.h"
#include "pin/uring.h"

#define WORD sizeof(uint64_t)

static struct pin *pin_of(const struct region *region)
{
	return container_of((struct backing *)region->backing, struct pin, backing);
}

static bool is_stale(struct pin *pin, const struct region *region, uint64_t at, uint64_t length)
{
	if (!stale_find(pin, at, length))
		return false;
	if (checking && !pin->reported)
		finding(FINDING_REGION,
			"memory region %#x, from %s: its %" PRIu64 " bytes at %#" PRIx64
			" are used after they were unmapped, freed or discarded; a card keeps the old pages, and so does --strict",
			region->key, pin->origin ?: "ibv_reg_mr()", length, at);
	pin->reported = true;
	return true;
}

static bool copy_kept(const struct pin *pin, uint64_t at, char *buffer, uint64_t length,
		      bool writing)
{
	for (uint64_t done = 0, piece; done < length; done += piece) {
		uint64_t offset = at + done - pin->start;

		piece = MIN(length - done, URING_SLOT_BYTES - offset % URING_SLOT_BYTES);
		if (!uring_copy(pin->slots[offset / URING_SLOT_BYTES], at + done, buffer + done,
				piece, writing))
			return false;
	}
	return true;
}

static bool transfer_kept(const struct pin *pin, uint64_t at, const struct transfer *transfer)
{
	/* The kernel copies in any order, so the last word gets a copy of its own. */
	uint64_t last = transfer->mode == COPY_ORDERED ? MIN(transfer->length, WORD) : 0;
	uint64_t first = transfer->length - last;

	if (!copy_kept(pin, at, transfer->buffer, first, transfer->writing) ||
	    !copy_kept(pin, at + first, transfer->buffer + first, last, transfer->writing))
		return false;
	if (transfer->crc) {
		transfer->crc->value = crc_extend(transfer->crc->value, (uint8_t *)transfer->buffer,
						  transfer->length, NULL);
		transfer->crc->length += (uint32_t)transfer->length;
	}
	return true;
}

static uint64_t address_or_stand_in(const struct pin *pin, uint64_t at)
{
	return strict && stale_page(pin, at) ? (uintptr_t)pin->stand_in + (at - pin->start) : at;
}

static bool transfer_by_page(const struct pin *pin, const struct region *region, uint64_t at,
			     const struct transfer *transfer)
{
	struct transfer piece = *transfer;
	uint64_t page = (uint64_t)getpagesize();

	for (uint64_t end = at + transfer->length; at < end; at += piece.length) {
		piece.length = MIN(end - at, page - at % page);
		if (!address_backing.transfer(region, address_or_stand_in(pin, at), &piece))
			return false;
		piece.buffer += piece.length;
	}
	return true;
}

static bool transfer_pinned(const struct region *region, uint64_t at,
			    const struct transfer *transfer)
{
	struct pin *pin = pin_of(region);

	pins_take_lock();

	bool kept = pin->slot_count;
	bool stale = (checking || !kept) && is_stale(pin, region, at, transfer->length);
	bool done = kept ? transfer_kept(pin, at, transfer)
			 : stale && transfer_by_page(pin, region, at, transfer);

	pins_release_lock();
	return kept || stale ? done : address_backing.transfer(region, at, transfer);
}

/* The lock makes it atomic, but only against this process's other atomics. */
static enum update_result update_kept(const struct pin *pin, uint64_t at, word_update *update,
				      const void *argument, uint64_t *old)
{
	if (at % WORD)
		return UPDATE_MISALIGNED;
	if (!copy_kept(pin, at, (char *)old, WORD, false))
		return UPDATE_FAULT;

	uint64_t value = update(*old, argument);

	return value == *old || copy_kept(pin, at, (char *)&value, WORD, true) ? UPDATE_DONE
									       : UPDATE_FAULT;
}

/* Processes may share the page, so the processor's atomics are used while it is known to be in
 * place. */
static enum update_result update_pinned(const struct region *region, uint64_t at,
					word_update *update, const void *argument, uint64_t *old)
{
	struct pin *pin = pin_of(region);
	enum update_result result = UPDATE_FAULT;

	pins_take_lock();

	bool in_place = !is_stale(pin, region, at, WORD) && pin->marked && marks_in_force();

	if (in_place || !pin->slot_count)
		result = address_backing.update(region, address_or_stand_in(pin, at), update,
						argument, old);
	if (result == UPDATE_FAULT && pin->slot_count)
		result = update_kept(pin, at, update, argument, old);
	pins_release_lock();
	return result;
}

const struct backing pin_backing = { transfer_pinned, update_pinned, .has_addresses = true };
