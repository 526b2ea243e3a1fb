/* Writes a region's record, and waits for the importers that are copying from it. */
#include "memory/share/regions.h"

#include "base/sys.h"
#include "memory/share/members.h"

#define COPIER_NAP (50 * MICROSECOND)

static struct share_member *member_of(const struct region *region)
{
	return region->share ? share_self(region->share) : NULL;
}

static uint32_t *entry_of(const struct region *region)
{
	return &region->share->table->keys[key_index(load_relaxed(&region->key))];
}

/* What `keys` holds for it. */
static uint32_t entry_for(const struct region *region)
{
	uint32_t slot =
		share_record_of(region->share, region->handle) ? region->handle % SHARE_SLOTS : 0;

	return (member_number(region->share, member_of(region)) + 1) << SHARE_SLOT_BITS | slot;
}

/* A forked child has copies of its parent's regions, whose records stay the parent's. */
static bool has_record(const struct region *region)
{
	return member_of(region) && share_is_own(region->share, region->handle);
}

bool shared_key_claim(const struct region *region)
{
	uint32_t unclaimed = 0;

	return !member_of(region) ||
	       __atomic_compare_exchange_n(entry_of(region), &unclaimed, entry_for(region), false,
					   __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static struct share_facts facts_of(const struct region *region, const struct share_span *spans)
{
	struct share_facts facts = {
		.kind = SHARE_MR,
		.keys_differ = region->keys_differ,
		.member = (uint16_t)member_number(region->share, member_of(region)),
		.pd = region->pd_handle,
		.key = region->key,
		.access = region->access,
		.iova = region->iova,
		.length = region->length,
	};

	for (int i = 0; i < SHARE_SPANS; i++)
		facts.spans[i] = spans[i];
	return facts;
}

void shared_region_add(struct region *region, const struct share_span *spans)
{
	if (!member_of(region))
		return;

	struct share_facts facts = facts_of(region, spans);

	region->handle = share_add(region->share, &facts);
	if (!share_record_of(region->share, region->handle) && share_bury_dead(region->share))
		region->handle = share_add(region->share, &facts);
	store_release(entry_of(region), entry_for(region));
}

static void await_call(struct share *share, uint32_t number, uint32_t handle)
{
	const struct remote_call *call =
		&share->table->members[number / MEMBER_CALLS].calls[number % MEMBER_CALLS];

	if (!remote_is_taken(call) || state_handle(load_acquire(&call->subject)) != handle)
		return;
	for (struct remote_doubt doubt = remote_cancel(&share->owner, call, number);
	     !remote_has_ended(&share->owner, &doubt);)
		sys_sleep(COPIER_NAP);
}

void shared_region_withdraw(const struct region *region)
{
	struct share *share = region->share;

	if (!has_record(region) || !share_begin_change(share, region->handle))
		return;

	uint32_t members = __atomic_load_n(&share->table->members_used, __ATOMIC_SEQ_CST);

	for (uint32_t i = 0; i < MIN(members, SHARE_MEMBERS) * MEMBER_CALLS; i++)
		await_call(share, i, region->handle);
}

void shared_region_remove(const struct region *region)
{
	if (!member_of(region))
		return;

	uint32_t entry = entry_for(region);

	if (has_record(region))
		share_remove(region->share, region->handle);
	__atomic_compare_exchange_n(entry_of(region), &entry, 0, false, __ATOMIC_SEQ_CST,
				    __ATOMIC_RELAXED);
}

void shared_region_restore(const struct region *region, const struct share_span *spans)
{
	if (!has_record(region))
		return;

	struct share_facts facts = facts_of(region, spans);

	share_end_change(region->share, region->handle, &facts);
}
