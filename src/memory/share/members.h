/* The processes that use a context's table: joining, leaving, and freeing what a dead one held. */
#pragma once

#include "memory/share/table.h"

/* NULL before this process has joined, and if there was no room. */
static inline struct share_member *share_self(const struct share *share)
{
	return load_acquire(&share->joined_as) == share->keys->process ? share->member : NULL;
}

static inline uint32_t member_number(const struct share *share, const struct share_member *member)
{
	return (uint32_t)(member - share->table->members);
}

/* These need the key table's lock. The first does nothing a second time in one process. */
void share_join(struct share *share);
void share_leave(struct share *share);

/* True only on proof. */
bool share_member_is_dead(const struct share *share, uint32_t number);

/* Frees the regions and the keys of every member that is dead. Returns whether there was one. */
bool share_bury_dead(const struct share *share);
