/* Gives out the members' places, and empties those of the dead. */
#include "memory/share/members.h"

#include "memory/share/life.h"

/* A member's state counts through these again and again, so a late change of it fails. */
enum phase {
	PHASE_FREE,
	PHASE_JOINING,
	PHASE_LIVE,
	PHASE_LEAVING, /* set by whoever empties its place */
	PHASES,
};

static bool leave_phase(struct share_member *member, uint32_t state, enum phase phase)
{
	return state % PHASES == phase &&
	       __atomic_compare_exchange_n(&member->state, &state, state + 1, false,
					   __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static struct share_member *find_place(struct share_table *table)
{
	for (uint32_t i = 0; i < SHARE_MEMBERS; i++) {
		struct share_member *member = &table->members[i];

		if (leave_phase(member, load_relaxed(&member->state), PHASE_FREE)) {
			atomic_raise(&table->members_used, i + 1);
			return member;
		}
	}
	return NULL;
}

static void take_place(struct share *share, struct share_member *member)
{
	share->life = life_begin(*share->fd, member_number(share, member));
	store_relaxed(&member->has_life, share->life);
	store_relaxed(&member->wake_name, 0);
	share->can_copy = true;
	for (int i = 0; i < MEMBER_CALLS; i++)
		share->can_copy &= remote_prepare(&member->calls[i]);
	remote_open(&share->owner, &member->memory);
	atomic_add(&member->state, 1);
}

void share_join(struct share *share)
{
	if (share->joined_as == share->keys->process)
		return;
	if (share->table)
		share_bury_dead(share);
	share->member = share->table ? find_place(share->table) : NULL;
	if (share->member)
		take_place(share, share->member);
	store_release(&share->joined_as, share->keys->process);
}

void share_leave(struct share *share)
{
	struct share_member *member = share_self(share);

	if (!member)
		return;
	/* Or another process would take it for dead, and empty the place a second time. */
	atomic_add(&member->state, 1);
	remote_close(&share->owner);
	life_end(share->life);
	atomic_add(&member->state, 1);
	share->member = NULL;
}

bool share_member_is_dead(const struct share *share, uint32_t number)
{
	const struct share_member *member = &share->table->members[number % SHARE_MEMBERS];

	return load_acquire(&member->state) % PHASES != PHASE_LIVE ||
	       (load_relaxed(&member->has_life) && life_has_ended(*share->fd, number));
}

static void free_all_of(const struct share *share, uint32_t number)
{
	struct share_table *table = share->table;
	uint32_t used = MIN(load_relaxed(&table->used), SHARE_SLOTS);
	struct share_facts facts;

	for (uint32_t slot = 0; slot < used; slot++) {
		uint32_t handle = state_handle(share_read_record(&table->records[slot], &facts));

		if (facts.kind == SHARE_MR && facts.member == number)
			share_remove(share, handle);
	}
	for (uint32_t i = 0; i < KEY_TABLE_SIZE; i++)
		if (load_relaxed(&table->keys[i]) >> SHARE_SLOT_BITS == number + 1)
			store_release(&table->keys[i], 0);
}

bool share_bury_dead(const struct share *share)
{
	uint32_t used = MIN(load_acquire(&share->table->members_used), SHARE_MEMBERS);
	bool found = false;

	for (uint32_t i = 0; i < used; i++) {
		struct share_member *member = &share->table->members[i];
		uint32_t state = load_acquire(&member->state);

		if (state % PHASES != PHASE_LIVE || member == share_self(share) ||
		    !share_member_is_dead(share, i) || !leave_phase(member, state, PHASE_LIVE))
			continue;
		free_all_of(share, i);
		atomic_add(&member->state, 1);
		found = true;
	}
	return found;
}
