/* Counts the users of each slot of the GID table, and remembers which slots Linux would empty. */
#include "host/gid_uses.h"

#include "base/log.h"

_Static_assert(MAX_GIDS <= 32, "a word has a bit for each slot");

/* All are atomic. */
static uint32_t users[MAX_GIDS];
static uint32_t emptied;  /* a bit for each slot whose address went while it was used */
static uint32_t refilled; /* and for each that got a GID while it was still used */

void gid_use_set(struct gid_use *use, int slot)
{
	if (slot >= 0)
		atomic_add(&users[slot], 1);
	if (use->slot_plus_one)
		atomic_add(&users[use->slot_plus_one - 1], -1);
	use->slot_plus_one = (uint8_t)(slot + 1);
}

uint32_t gid_slots_reserved(void)
{
	uint32_t used = 0;

	for (int slot = 0; strict && slot < MAX_GIDS; slot++)
		used |= (uint32_t) !!load_relaxed(&users[slot]) << slot;
	return used;
}

void gid_slots_note_change(const struct port_info *before, const struct port_info *after)
{
	for (int slot = 0; slot < MAX_GIDS; slot++) {
		uint32_t bit = 1U << slot;

		if (!memcmp(&before->gids[slot], &after->gids[slot], sizeof(struct gid_entry)))
			continue;
		atomic_and(&emptied, ~bit);
		atomic_and(&refilled, ~bit);
		if (load_relaxed(&users[slot]))
			atomic_or(after->gids[slot].ifindex ? &refilled : &emptied, bit);
	}
}

void gid_slot_note_read(int slot)
{
	atomic_and(&refilled, slot < 0 ? 0 : ~(1U << slot));
}

#define STALE_INDEX                                                                               \
	"sgid_index %u is stale: its address was removed while a QP, an address handle or an id " \
	"used it, and so comes back at another index; query the table after IBV_EVENT_GID_CHANGE"

int gid_slot_check(int slot, unsigned int index)
{
	if (slot < 0)
		return 0;
	if (strict && load_relaxed(&emptied) >> slot & 1)
		return refuse(ENODATA, "address refused: " STALE_INDEX, index);
	if (checking && load_relaxed(&refilled) >> slot & 1)
		forgiven(STALE_INDEX, index);
	return 0;
}
