/* Gathers the objects of all of this user's processes, and sorts them for listing. */
#include "netlink/inventory.h"

#include <linux/capability.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/process.h"
#include "client/snapshot.h"

static int add(struct inventory *inventory, const struct object_facts *objects, size_t count)
{
	if (!count)
		return 0;

	struct object_facts *more =
		reallocarray(inventory->objects, inventory->count + count, sizeof(*more));

	if (!more)
		return ENOMEM;
	memcpy(more + inventory->count, objects, count * sizeof(*more));
	inventory->objects = more;
	inventory->count += count;
	return 0;
}

static int ask_processes(struct inventory *inventory, struct snapshot *snapshot, uint32_t kinds)
{
	struct device_command command = { DEVICE_COMMAND_LIST, .kinds = kinds,
					  .with_keys = inventory->with_keys };
	int err = snapshot_command(snapshot, command, 0) ? 0 : EIO;

	for (uint32_t i = 0; i < snapshot->process_count && !err; i++) {
		struct process_entry *entry = &snapshot->processes[i];

		if (entry->newly_silent)
			complain(
				"process %d does not answer, so its objects are missing from the list; is it stopped?",
				entry->facts.pid);
		for (uint32_t object = 0; object < entry->count; object++)
			entry->objects[object].pid = entry->facts.pid;
		err = add(inventory, entry->objects, entry->count);
	}
	return err;
}

/* Sorts by kind, and within the QPs by SRQ. */
static uint64_t group_of(const struct object_facts *object, bool by_srq)
{
	uint64_t group = (uint64_t)object->kind << 33;

	if (by_srq && object->kind == LISTED_QP && object->qp.has_srq)
		group |= 1ULL << 32 | object->qp.srq;
	return group;
}

static int compare(const void *left, const void *right, void *by_srq)
{
	const struct object_facts *a = left, *b = right;
	uint64_t group_a = group_of(a, *(bool *)by_srq), group_b = group_of(b, *(bool *)by_srq);

	if (group_a != group_b)
		return group_a < group_b ? -1 : 1;
	return (a->number > b->number) - (a->number < b->number);
}

int inventory_take(struct inventory *inventory, uint32_t kinds)
{
	const uint32_t ids = 1U << LISTED_CM_ID;
	bool by_srq = kinds >> LISTED_SRQ & 1;
	struct snapshot snapshot;
	int err = snapshot_take(&snapshot) ? 0 : EIO;

	*inventory = (struct inventory){ .with_keys = process_has_host_capability(CAP_NET_ADMIN) };
	/* A snapshot has no devices if no agent runs, and then nothing is open. */
	if (!err && snapshot.device_count && kinds & ~ids)
		err = ask_processes(inventory, &snapshot, kinds);
	if (!err && snapshot.device_count && kinds & ids)
		err = snapshot_list_ids(&snapshot) ? add(inventory, snapshot.ids, snapshot.id_count)
						   : EIO;
	snapshot_free(&snapshot);
	if (inventory->count)
		qsort_r(inventory->objects, inventory->count, sizeof(struct object_facts), compare,
			&by_srq);
	return err;
}

/* The place of the first object whose group is not below this one. */
static size_t find_group(const struct inventory *inventory, uint64_t group)
{
	size_t low = 0, high = inventory->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (group_of(&inventory->objects[middle], true) < group)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct object_facts *inventory_srq_users(const struct inventory *inventory, uint32_t srq,
					       size_t *count)
{
	struct object_facts user = { LISTED_QP, .qp = { .has_srq = true, .srq = srq } };
	uint64_t group = group_of(&user, true);
	size_t first = find_group(inventory, group);

	*count = find_group(inventory, group + 1) - first;
	return inventory->objects + first;
}
