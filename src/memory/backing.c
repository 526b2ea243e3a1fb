/* The backings whose bytes are at the program's own addresses. */
#include "memory/region.h"

static bool transfer_at_address(const struct region *region, uint64_t address,
				const struct transfer *transfer)
{
	char *memory = (char *)(uintptr_t)address;

	(void)region;
	if (transfer->writing)
		return guard_copy(memory, transfer->buffer, transfer->length, transfer->mode);
	return guard_copy_crc(transfer->buffer, memory, transfer->length, transfer->mode,
			      transfer->crc);
}

static enum update_result update_at_address(const struct region *region, uint64_t address,
					    word_update *update, const void *argument,
					    uint64_t *old)
{
	(void)region;
	if (address % sizeof(*old))
		return UPDATE_MISALIGNED;
	return guard_update((uint64_t *)(uintptr_t)address, update, argument, old) ? UPDATE_DONE
										   : UPDATE_FAULT;
}

const struct backing address_backing = { transfer_at_address, update_at_address,
					 .has_addresses = true };

static uint64_t offset_in_page(const struct region *region, uint64_t at)
{
	return at & ((1ULL << region->page_shift) - 1);
}

static uint64_t address_in_pages(const struct region *region, uint64_t at)
{
	return region->pages[at >> region->page_shift] + offset_in_page(region, at);
}

static bool transfer_in_pages(const struct region *region, uint64_t at,
			      const struct transfer *transfer)
{
	struct transfer piece = *transfer;

	for (uint64_t end = at + transfer->length; at < end; at += piece.length) {
		piece.length =
			MIN(end - at, (1ULL << region->page_shift) - offset_in_page(region, at));
		if (!transfer_at_address(region, address_in_pages(region, at), &piece))
			return false;
		piece.buffer += piece.length;
	}
	return true;
}

static enum update_result update_in_pages(const struct region *region, uint64_t at,
					  word_update *update, const void *argument, uint64_t *old)
{
	return update_at_address(region, address_in_pages(region, at), update, argument, old);
}

const struct backing page_list_backing = { transfer_in_pages, update_in_pages };

static bool transfer_nowhere(const struct region *region, uint64_t at,
			     const struct transfer *transfer)
{
	static const char zeros[1024];
	struct transfer piece = *transfer;

	(void)at;
	for (uint64_t left = transfer->writing ? 0 : transfer->length; left; left -= piece.length) {
		piece.length = MIN(left, sizeof(zeros));
		transfer_at_address(region, (uintptr_t)zeros, &piece);
		piece.buffer += piece.length;
	}
	return true;
}

static enum update_result update_nowhere(const struct region *region, uint64_t at,
					 word_update *update, const void *argument, uint64_t *old)
{
	(void)region, (void)at, (void)update, (void)argument;
	*old = 0;
	return UPDATE_DONE;
}

const struct backing null_backing = { .transfer = transfer_nowhere, .update = update_nowhere };
