/* Gives out lane ids, and keeps the shared state up to date as lanes come and go. */
#include "agent/core/lanes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>

#include "abi/subnet.h"
#include "agent/core/vault.h"
#include "agent/core/xrc.h"
#include "fabric/storm.h"
#include "link/shm/wake.h"

/* The last lane id would hold the multicast QP number. */
#define USABLE_LANE_IDS (MAX_LANE_IDS - 2)

struct shared_state *shared;
static int memory_fd;
static struct waker waker;
static struct client *owners[MAX_LANE_IDS];
static uint32_t usable_count, open_count;

static off_t size_for(uint32_t last_lane_id)
{
	return (off_t)pair_offset(last_lane_id + 1, 0);
}

int lanes_init(void)
{
	struct rlimit limit = { RLIM_INFINITY };

	memory_fd = vault_claim(VAULT_SHARED_STATE);

	bool is_new = memory_fd < 0;

	if (is_new)
		memory_fd = sys_sealed_memfd("urnic-shared", sizeof(*shared));
	if (memory_fd < 0)
		return errno;
	/* The file is sparse, but `ulimit -f` counts its length. */
	getrlimit(RLIMIT_FSIZE, &limit);
	for (usable_count = USABLE_LANE_IDS; usable_count; usable_count--)
		if (size_for(usable_count) <= lseek(memory_fd, 0, SEEK_END) ||
		    ((rlim_t)size_for(usable_count) <= limit.rlim_cur &&
		     !ftruncate(memory_fd, size_for(usable_count))))
			break;
	shared = sys_map_part(memory_fd, 0, sizeof(*shared));

	if (!shared)
		return errno;

	int err = waker_open(&waker);

	if (err)
		return err;
	if (is_new) {
		shared->relay_key = sys_random();
		shared->wake_key = (uint32_t)sys_random();
	}
	waker_set_key(&waker, shared->wake_key);
	return is_new ? vault_add(VAULT_SHARED_STATE, memory_fd) : 0;
}

int lanes_memory(void)
{
	return memory_fd;
}

struct client *lane_id_owner(uint32_t lane_id)
{
	return lane_id < MAX_LANE_IDS ? owners[lane_id] : NULL;
}

bool lane_ids_are_scarce(void)
{
	return open_count >= usable_count / 2;
}

static void give(uint32_t lane_id, struct client *owner)
{
	owners[lane_id] = owner;
	ledger->lane_id_owners[lane_id] = owner->number;
	owner->lanes[owner->lane_count++] = (uint16_t)lane_id;
	open_count++;
}

/* Whether a lane has yet to read what the lane id's last owner sent it. */
static bool is_remembered(uint32_t lane_id)
{
	for (uint32_t other = 0; other < MAX_LANE_IDS; other++)
		if (owners[other] && lane_id_set_has(&shared->lanes[other].paired, lane_id))
			return true;
	return false;
}

/* Lane ids go round, so that each rests as long as it can: that is its QP numbers' time-wait. */
static uint32_t find_free(bool may_be_remembered)
{
	for (uint32_t tried = 0; tried < usable_count; tried++) {
		uint32_t lane_id = ledger->last_lane_id = ledger->last_lane_id % usable_count + 1;

		if (!owners[lane_id] && (may_be_remembered || !is_remembered(lane_id)))
			return lane_id;
	}
	return 0;
}

uint16_t lane_id_open(struct client *owner, uint32_t device, uint64_t wake_name)
{
	uint32_t lane_id = owner->lane_count < MAX_LANES ? find_free(false) : 0;

	/* A stopped process remembers every lane that has sent it anything. */
	if (!lane_id && owner->lane_count < MAX_LANES)
		lane_id = find_free(true);
	if (!lane_id)
		return 0;

	struct shared_lane *record = &shared->lanes[lane_id];

	for (uint32_t other = 0; other < MAX_LANE_IDS; other++)
		if (owners[other] && lane_id_set_has(&shared->lanes[other].paired, lane_id))
			lane_id_set_add(&shared->lanes[other].outdated, lane_id);
	give(lane_id, owner);
	record->callers = record->paired = record->outdated = (struct lane_id_set){ 0 };
	record->filtered = false;
	record->capture = 0;
	record->device = (uint8_t)device;
	record->lid = owner->hello.infiniband ? device_lid(device) : 0;
	record->wake_name = wake_name;
	record->attention = record->cpu = record->called = record->kicked = 0;
	record->woken_by_agent = 0;
	store_release(&record->generation, record->generation | 1);
	return (uint16_t)lane_id;
}

static void call(struct shared_lane *lane, uint32_t caller)
{
	bool was_woken = atomic_swap(&lane->woken_by_agent, 1);

	shared_lane_call(lane, caller);
	if (!was_woken || !__atomic_load_n(&lane->woken_by_agent, __ATOMIC_SEQ_CST))
		waker_wake(&waker, lane->wake_name);
}

/* A peer that outlives the lane id takes what is left in their pair, and then empties that itself.
 */
static void end_pairs(uint32_t lane_id)
{
	const struct shared_lane *ended = &shared->lanes[lane_id];

	for (uint32_t other = 0; other < MAX_LANE_IDS; other++) {
		bool outlives =
			owners[other] && lane_id_set_has(&shared->lanes[other].paired, lane_id);

		if (!outlives && lane_id_set_has(&ended->paired, other))
			fallocate(memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				  (off_t)pair_offset(lane_id, other), PAIR_STRIDE);
		if (outlives || (owners[other] && lane_id_set_has(&ended->outdated, other)))
			call(&shared->lanes[other], lane_id);
	}
}

static void end_lane_id(uint32_t lane_id)
{
	struct shared_lane *record = &shared->lanes[lane_id];

	store_fenced(&record->generation, (record->generation | 1) + 1);
	counters_add(device_counters(record->device), &record->counters);
	memset(&record->counters, 0, sizeof(record->counters));
	lane_id_leave(lane_id, NULL);
	xrc_forget_lane(&shared->xrc, lane_id);
	end_pairs(lane_id);
	store_fenced(&ledger->lane_id_owners[lane_id], 0);
}

void lane_id_close(uint16_t lane_id)
{
	struct client *owner = owners[lane_id];

	for (uint32_t i = 0; i < owner->lane_count; i++)
		if (owner->lanes[i] == lane_id)
			owner->lanes[i] = owner->lanes[--owner->lane_count];
	owners[lane_id] = NULL;
	open_count--;
	end_lane_id(lane_id);
}

void lanes_restore(void)
{
	for (uint32_t lane_id = 0; lane_id < MAX_LANE_IDS; lane_id++) {
		struct client *owner = shared_lane_in_use(&shared->lanes[lane_id])
					       ? client_find(ledger->lane_id_owners[lane_id])
					       : NULL;

		if (!owner)
			continue;
		give(lane_id, owner);
		/* The last agent may have died before it sent the datagram. */
		store_fenced(&shared->lanes[lane_id].woken_by_agent, 0);
	}
	for (uint32_t lane_id = 0; lane_id < MAX_LANE_IDS; lane_id++)
		if (ledger->lane_id_owners[lane_id] && !owners[lane_id])
			end_lane_id(lane_id);
}

static bool has_members(const struct shared_group *group)
{
	return memcmp(&group->members, &(struct lane_id_set){ 0 }, sizeof(group->members)) != 0;
}

static struct shared_group *find_group(const struct in6_addr *gid)
{
	struct shared_group *unused = NULL;

	for (struct shared_group *group = shared->groups; group < shared->groups + MAX_GROUPS;
	     group++) {
		if (gid_equal(&group->gid, gid))
			return group;
		if (!unused && !has_members(group))
			unused = group;
	}
	if (unused) {
		atomic_add(&unused->sequence, 1);
		unused->gid = *gid;
		atomic_add(&unused->sequence, 1);
		store_release(&shared->group_count,
			      MAX(shared->group_count, (uint32_t)(unused - shared->groups) + 1));
	}
	return unused;
}

/* In a subnet, senders on all hosts must know which lanes want multicast packets. */
static void publish_listening(uint32_t lane_id)
{
	if (!in_subnet())
		return;

	uint64_t *word = &subnet_tables(shared->lanes[lane_id].device)->listeners[lane_id / 64];
	uint64_t bit = 1ULL << lane_id % 64;
	bool listens = false;

	for (uint32_t i = 0; i < MIN(shared->group_count, MAX_GROUPS); i++)
		listens |= lane_id_set_has(&shared->groups[i].members, lane_id);
	store_fenced(word, (load_relaxed(word) & ~bit) | (listens ? bit : 0));
}

int lane_id_join(uint32_t lane_id, const struct in6_addr *gid)
{
	if (!gid_is_multicast(gid))
		return EINVAL;

	struct shared_group *group = find_group(gid);

	if (group)
		lane_id_set_add(&group->members, lane_id);
	publish_listening(lane_id);
	return group ? 0 : ENOMEM;
}

void lane_id_leave(uint32_t lane_id, const struct in6_addr *gid)
{
	for (uint32_t i = 0; i < MIN(shared->group_count, MAX_GROUPS); i++)
		if (!gid || gid_equal(&shared->groups[i].gid, gid))
			lane_id_set_remove(&shared->groups[i].members, lane_id);
	publish_listening(lane_id);
}

void lanes_sum_counters(uint32_t device, struct counters *sum)
{
	*sum = *device_counters(device);
	for (uint32_t lane_id = 0; lane_id < MAX_LANE_IDS; lane_id++)
		if (owners[lane_id] && shared->lanes[lane_id].device == device)
			counters_add(sum, &shared->lanes[lane_id].counters);
	/* A rail's port is its first device's. */
	if (lab_host && device < lab->rails) {
		struct fabric_port *port = fabric_port(&lab_fabrics[device], lab_host, 1);

		storm_count(&lab_fabrics[device], port, sys_now());
		counters_add(sum, &port->counters);
	}
}
