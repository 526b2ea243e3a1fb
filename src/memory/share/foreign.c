/* The backing of another process's region, and the request to deregister one. */
#include "memory/share/foreign.h"

#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "memory/share/members.h"

#define MIN_OWNER_NAP (50 * MICROSECOND)
#define MAX_OWNER_NAP (10 * MILLISECOND)

/* What a stand-in knows of its region. */
struct details {
	const struct share *share;
	const struct share_record *record;
	uint64_t state; /* of the record, when the key was checked */
	uint32_t member;
	struct share_span spans[SHARE_SPANS];
} __attribute__((may_alias));

_Static_assert(sizeof(struct details) <= sizeof((struct stand_in){ 0 }.details), "they fit");

static struct details *details_of(const struct region *region)
{
	return (struct details *)container_of(region, struct stand_in, region)->details;
}

static enum outcome copy(const struct details *details, uint64_t address, char *buffer,
			 size_t length, bool writing)
{
	const struct share *share = details->share;
	struct share_member *self = share_self(share);
	const struct remote_memory *memory = &share->table->members[details->member].memory;
	int err = self && share->can_copy ? EBUSY : ENOTSUP;

	for (uint32_t i = 0; i < MEMBER_CALLS && err == EBUSY; i++)
		err = remote_copy(&(struct remote_copy){
			.memory = memory,
			.call = &self->calls[i],
			.place = member_number(share, self) * MEMBER_CALLS + i,
			.permit = &details->record->state,
			.subject = details->state,
			.address = address,
			.buffer = buffer,
			.length = length,
			.writing = writing });
	if (err == EBUSY || err == ECANCELED)
		return ACCESS_PENDING;
	return err ? refuse(ACCESS_FAULT,
			    "a region lies in process %d, whose memory cannot be reached: %s",
			    load_relaxed(&memory->pid), strerrordesc_np(err))
		   : ACCESS_DONE;
}

static const struct share_span *span_at(const struct details *details, uint64_t offset)
{
	for (const struct share_span *span = details->spans; span < details->spans + SHARE_SPANS;
	     span++)
		if (offset - span->offset < span->length)
			return span;
	return NULL;
}

static enum outcome copy_range(const struct details *details, uint64_t at, char *buffer,
			       uint64_t length, bool writing)
{
	enum outcome outcome = ACCESS_DONE;

	for (uint64_t done = 0, piece; done < length && !outcome; done += piece) {
		const struct share_span *span = span_at(details, at + done);

		if (!span)
			return refuse(
				ACCESS_FAULT,
				"a region lies in another process, which has given up its memory there");

		uint64_t skipped = at + done - span->offset;

		piece = MIN(length - done, span->length - skipped);
		outcome = copy(details, span->address + skipped, buffer + done, piece, writing);
	}
	return outcome;
}

static enum outcome transfer_elsewhere(const struct region *region, uint64_t at,
				       const struct transfer *transfer)
{
	const struct details *details = details_of(region);
	uint64_t tail = transfer_tail(transfer), body = transfer->length - tail;
	enum outcome outcome = copy_range(details, at, transfer->buffer, body, transfer->writing);

	if (!outcome)
		outcome = copy_range(details, at + body, transfer->buffer + body, tail, true);
	if (!outcome)
		transfer_sum(transfer);
	return outcome;
}

static enum outcome update_elsewhere(const struct region *region, uint64_t at, word_update *update,
				     const void *argument, uint64_t *old)
{
	(void)region, (void)at, (void)update, (void)argument, (void)old;
	return refuse(
		ACCESS_FAULT,
		"a region lies in another process, and only that process's QPs can execute atomics on it");
}

static void fill_in(struct stand_in *stand_in, const struct share_facts *facts,
		    struct details details)
{
	static const struct backing backing = { .transfer = transfer_elsewhere,
						.update = update_elsewhere };

	stand_in->region = (struct region){ .key = facts->key,
					    .access = facts->access & ~RIGHT_FLUSH_PERSISTENT,
					    .iova = facts->iova,
					    .length = facts->length,
					    .backing = &backing,
					    .keys_differ = facts->keys_differ };
	details.member = facts->member % SHARE_MEMBERS;
	memcpy(details.spans, facts->spans, sizeof(details.spans));
	*details_of(&stand_in->region) = details;
}

enum outcome foreign_region_find(const struct share *share, uint32_t pd, uint32_t key,
				 struct stand_in *stand_in, struct region **found)
{
	const struct share_table *table = share->table;

	if (!table || !load_relaxed(&table->imported))
		return ACCESS_FAULT;

	const struct share_record *record =
		&table->records[load_acquire(&table->keys[key_index(key)]) % SHARE_SLOTS];
	struct share_facts facts;
	uint64_t state = share_read_record(record, &facts);

	if (state_handle(state) < SHARE_SLOTS || facts.kind != SHARE_MR ||
	    either_key(facts.key) != either_key(key))
		return ACCESS_FAULT;
	if (state % 2)
		return share_member_is_dead(share, facts.member) ? ACCESS_FAULT : ACCESS_PENDING;
	if (facts.pd != pd)
		return ACCESS_FAULT;
	/* Another context of this process has it, so it is the one in the key table. */
	if (facts.process == share->keys->process)
		return *found && load_relaxed(&(*found)->pd) ? ACCESS_DONE : ACCESS_FAULT;
	fill_in(stand_in, &facts,
		(struct details){ .share = share, .record = record, .state = state });
	*found = &stand_in->region;
	return ACCESS_DONE;
}

int foreign_region_remove(const struct share *share, uint32_t handle,
			  bool (*wake)(uint64_t name, uint32_t key))
{
	struct share_record *record = share_record_of(share, handle);
	uint64_t named = (uint64_t)handle << 32;
	struct share_facts facts;

	if (!share_read(share, handle, SHARE_MR, &facts))
		return refuse(EINVAL, "dereg_mr refused: the region has been deregistered already");

	struct share_member *owner = &share->table->members[facts.member % SHARE_MEMBERS];

	store_fenced(&record->request, named | REQUEST_MADE);
	for (nanos nap = MIN_OWNER_NAP; state_handle(load_acquire(&record->state)) == handle;
	     nap = MIN(2 * nap, MAX_OWNER_NAP)) {
		if (load_acquire(&record->request) == (named | REQUEST_BUSY))
			return refuse(EBUSY, "region %#x is busy: a window is bound to it",
				      facts.key);
		store_fenced(&owner->asked, 1);

		/* An owner that is ending loses its socket just after its memory. */
		bool woken = wake(load_acquire(&owner->wake_name), load_relaxed(&owner->wake_key));

		if (share_member_is_dead(share, facts.member)) {
			share_remove(share, handle);
		} else if (!woken && nap == MAX_OWNER_NAP) {
			store_fenced(&record->request, named | REQUEST_NONE);
			return refuse(
				EHOSTUNREACH,
				"dereg_mr refused: the region's process %d cannot be asked, as from another network namespace",
				load_relaxed(&owner->memory.pid));
		} else {
			sys_sleep(nap);
		}
	}
	return 0;
}

bool foreign_regions_exist(const struct share *share, uint32_t pd)
{
	const struct share_table *table = share->table;
	struct share_facts facts;

	if (!table || !load_relaxed(&table->imported))
		return false;
	share_bury_dead(share);
	for (uint32_t slot = 0; slot < MIN(load_relaxed(&table->used), SHARE_SLOTS); slot++)
		if (state_handle(share_read_record(&table->records[slot], &facts)) >= SHARE_SLOTS &&
		    facts.kind == SHARE_MR && facts.pd == pd)
			return true;
	return false;
}
