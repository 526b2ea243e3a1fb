/* Lists a context's regions for others, and moves bytes to and from theirs. */
#include "verbs/share/regions.h"

#include <sys/uio.h>

#define WORD sizeof(uint64_t)

/* Another context's region, for the time of one access. */
struct stand_in {
	struct region region;
	struct share_table *table;
	uint32_t handle;
};

static struct share_facts facts_of(struct mr *mr)
{
	const struct region *region = &mr->region;

	return (struct share_facts){
		SHARE_MR,	region->keys_differ, to_pd(mr->ibv.pd)->protection->ibv.handle,
		region->key,	region->access,	     region->iova,
		region->length, region->base,	     (uintptr_t)&region->pd
	};
}

void shared_region_add(struct mr *mr)
{
	struct share_facts facts = facts_of(mr);
	bool has_bytes = mr->region.kind == REGION_PLAIN && mr->region.backing != &null_backing;

	mr->ibv.handle = share_add(has_bytes ? mr->object.context->shared : NULL, &facts);
}

void shared_region_update(struct mr *mr)
{
	struct share_facts facts = facts_of(mr);

	if (share_is_own(mr->object.context->shared, mr->ibv.handle))
		share_change(mr->object.context->shared, mr->ibv.handle, &facts);
}

static bool is_here(const struct share_owner *owner)
{
	return owner->cookie == share_self().cookie;
}

/* Returns 0 or an errno. */
static int copy(pid_t pid, uint64_t address, void *buffer, size_t length, bool writing)
{
	struct iovec ours = { buffer, length }, theirs = { (void *)(uintptr_t)address, length };
	int saved_errno = errno;
	long copied = syscall(writing ? SYS_process_vm_writev : SYS_process_vm_readv, pid, &ours, 1,
			      &theirs, 1, 0);
	int err = copied < 0 ? errno : EFAULT;

	errno = saved_errno;
	return copied == (long)length ? 0 : err;
}

/* Returns 0, ESRCH if the process is gone, or another errno if it cannot be reached. */
static int reach(const struct share_owner *owner)
{
	uint64_t cookie = 0;
	int err = copy(owner->pid, owner->address, &cookie, sizeof(cookie), false);

	return err == EFAULT || (!err && cookie != owner->cookie) ? ESRCH : err;
}

static bool transfer_elsewhere(const struct share_owner *owner, uint64_t at,
			       const struct transfer *transfer)
{
	/* A message's last bytes land last. */
	size_t tail = transfer->writing && transfer->mode == COPY_ORDERED
			      ? MIN(transfer->length, WORD)
			      : 0;
	size_t head = transfer->length - tail;
	int err = reach(owner) ?: copy(owner->pid, at, transfer->buffer, head, transfer->writing);

	if (!err && tail)
		err = copy(owner->pid, at + head, transfer->buffer + head, tail, true);
	if (!err && transfer->crc) {
		transfer->crc->value = crc_extend(transfer->crc->value, (uint8_t *)transfer->buffer,
						  transfer->length, NULL);
		transfer->crc->length += (uint32_t)transfer->length;
	}
	if (err)
		explain("a region lies in process %d, whose memory cannot be reached: %s",
			owner->pid, strerrordesc_np(err));
	return !err;
}

static bool transfer_shared(const struct region *region, uint64_t at,
			    const struct transfer *transfer)
{
	const struct stand_in *stand_in = container_of(region, struct stand_in, region);
	struct share_record *record = share_pin(stand_in->table, stand_in->handle);

	if (!record)
		return false;

	bool done = is_here(&record->facts.owner)
			    ? address_backing.transfer(region, at, transfer)
			    : transfer_elsewhere(&record->facts.owner, at, transfer);

	share_unpin(record);
	return done;
}

static enum update_result update_shared(const struct region *region, uint64_t at,
					word_update *update, const void *argument, uint64_t *old)
{
	const struct stand_in *stand_in = container_of(region, struct stand_in, region);
	struct share_record *record = share_pin(stand_in->table, stand_in->handle);
	enum update_result result = UPDATE_FAULT;

	if (!record)
		return result;
	if (is_here(&record->facts.owner))
		result = address_backing.update(region, at, update, argument, old);
	else
		explain("a region lies in process %d, and only that process's QPs can execute atomics on it",
			record->facts.owner.pid);
	share_unpin(record);
	return result;
}

/* The handle of the region in this slot, or 0. */
static uint32_t read_region(struct share_table *table, uint32_t slot, uint32_t pd,
			    struct share_facts *facts)
{
	uint32_t handle = load_relaxed(&table->records[slot % SHARE_SLOTS].handle);

	return share_read(table, handle, SHARE_MR, facts) && facts->pd == pd ? handle : 0;
}

static uint32_t find_key(struct share_table *table, uint32_t pd, uint32_t key,
			 struct share_facts *facts)
{
	uint16_t *hint = &table->hints[(key >> KEY_TAG_BITS) % SHARE_HINTS];
	uint32_t used = MIN(load_relaxed(&table->used), SHARE_SLOTS), first = load_relaxed(hint);

	for (uint32_t tried = 0; tried < used; tried++) {
		uint32_t handle = read_region(table, (first + tried) % used, pd, facts);

		if (handle && either_key(facts->key) == either_key(key)) {
			store_relaxed(hint, (uint16_t)handle);
			return handle;
		}
	}
	return 0;
}

struct region *shared_region_find(const struct access *access)
{
	static const struct backing backing = { transfer_shared, update_shared };
	static THREAD_LOCAL struct stand_in found;
	const struct pd *pd = access->by->pd;
	struct share_table *table = pd ? pd->object.context->shared : NULL;
	struct share_facts facts;
	uint32_t handle = table && load_relaxed(&table->imported)
				  ? find_key(table, pd->ibv.handle, access->key, &facts)
				  : 0;

	if (!handle)
		return NULL;
	found = (struct stand_in){ { facts.key, facts.access & ~RIGHT_FLUSH_PERSISTENT, pd,
				     facts.iova, facts.length, facts.base, &backing,
				     .keys_differ = facts.keys_differ },
				   table,
				   handle };
	return &found.region;
}

int shared_region_revoke(struct share_table *table, uint32_t handle)
{
	struct share_record *record = share_pin(table, handle);
	const void *nobody = NULL;
	int err = 0;

	if (!record)
		return refuse(EINVAL, "dereg_mr refused: the region has been deregistered already");

	struct share_facts facts = record->facts;

	if (is_here(&facts.owner))
		store_fenced((const void **)(uintptr_t)facts.pd_field, nobody);
	else
		err = reach(&facts.owner)
			      ?: copy(facts.owner.pid, facts.pd_field, &nobody, sizeof(nobody),
				      true);
	share_unpin(record);
	if (err && err != ESRCH)
		return refuse(err, "dereg_mr refused: the region's process %d cannot be reached",
			      facts.owner.pid);
	share_remove(table, handle);
	return 0;
}

bool shared_regions_exist(struct share_table *table, uint32_t pd)
{
	uint32_t used = table && load_relaxed(&table->imported)
				? MIN(load_relaxed(&table->used), SHARE_SLOTS)
				: 0;
	struct share_facts facts;

	for (uint32_t slot = 0; slot < used; slot++) {
		uint32_t handle = read_region(table, slot, pd, &facts);

		if (handle && (is_here(&facts.owner) || reach(&facts.owner) != ESRCH))
			return true;
		share_remove(table, handle);
	}
	return false;
}
