/* The backings whose bytes are at the program's own addresses. */
#include "memory/region.h"

static enum outcome transfer_at_address(const struct region *region, uint64_t address,
					const struct transfer *transfer)
{
	char *memory = (char *)(uintptr_t)address;
	bool done = transfer->writing
			    ? guard_copy(memory, transfer->buffer, transfer->length, transfer->mode)
			    : guard_copy_crc(transfer->buffer, memory, transfer->length,
					     transfer->mode, transfer->crc);

	(void)region;
	return done ? ACCESS_DONE : ACCESS_FAULT;
}

static enum outcome update_at_address(const struct region *region, uint64_t address,
				      word_update *update, const void *argument, uint64_t *old)
{
	(void)region;
	if (address % sizeof(*old))
		return ACCESS_MISALIGNED;
	return guard_update((uint64_t *)(uintptr_t)address, update, argument, old) ? ACCESS_DONE
										   : ACCESS_FAULT;
}

const struct backing address_backing = { .transfer = transfer_at_address,
					 .update = update_at_address,
					 .has_addresses = true };

static enum outcome transfer_on_demand(const struct region *region, uint64_t address,
				       const struct transfer *transfer)
{
	guard_verify();
	return transfer_at_address(region, address, transfer);
}

static enum outcome update_on_demand(const struct region *region, uint64_t address,
				     word_update *update, const void *argument, uint64_t *old)
{
	guard_verify();
	return update_at_address(region, address, update, argument, old);
}

const struct backing on_demand_backing = { .transfer = transfer_on_demand,
					   .update = update_on_demand,
					   .has_addresses = true };

static uint64_t offset_in_page(const struct region *region, uint64_t at)
{
	return at & ((1ULL << region->page_shift) - 1);
}

static uint64_t address_in_pages(const struct region *region, uint64_t at)
{
	return region->pages[at >> region->page_shift] + offset_in_page(region, at);
}

static enum outcome transfer_in_pages(const struct region *region, uint64_t at,
				      const struct transfer *transfer)
{
	struct transfer piece = *transfer;

	for (uint64_t end = at + transfer->length; at < end; at += piece.length) {
		piece.length =
			MIN(end - at, (1ULL << region->page_shift) - offset_in_page(region, at));
		if (transfer_at_address(region, address_in_pages(region, at), &piece))
			return ACCESS_FAULT;
		piece.buffer += piece.length;
	}
	return ACCESS_DONE;
}

static enum outcome update_in_pages(const struct region *region, uint64_t at, word_update *update,
				    const void *argument, uint64_t *old)
{
	return update_at_address(region, address_in_pages(region, at), update, argument, old);
}

const struct backing page_list_backing = { .transfer = transfer_in_pages,
					   .update = update_in_pages };

static enum outcome transfer_nowhere(const struct region *region, uint64_t at,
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
	return ACCESS_DONE;
}

static enum outcome update_nowhere(const struct region *region, uint64_t at, word_update *update,
				   const void *argument, uint64_t *old)
{
	(void)region, (void)at, (void)update, (void)argument;
	*old = 0;
	return ACCESS_DONE;
}

const struct backing null_backing = { .transfer = transfer_nowhere, .update = update_nowhere };
