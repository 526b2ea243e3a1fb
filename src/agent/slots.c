#include "agent/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>

#include "agent/vault.h"

/* The last slot would hold the multicast QP number. */
#define USABLE_SLOTS (MAX_SLOTS - 2)

struct board *board;
static int memory_fd;
static struct waker waker;
static struct client *owners[MAX_SLOTS];
static uint32_t usable_count, open_count;

static off_t size_for(uint32_t last_slot)
{
	return (off_t)pair_offset(last_slot + 1, 0);
}

int slots_init(void)
{
	struct rlimit limit = { RLIM_INFINITY };

	memory_fd = vault_claim(VAULT_BOARD);

	bool is_new = memory_fd < 0;

	if (is_new)
		memory_fd = sys_sealed_memfd("urnic-board", sizeof(*board));
	if (memory_fd < 0)
		return errno;
	/* The file is sparse, but `ulimit -f` counts its length. */
	getrlimit(RLIMIT_FSIZE, &limit);
	for (usable_count = USABLE_SLOTS; usable_count; usable_count--)
		if (size_for(usable_count) <= lseek(memory_fd, 0, SEEK_END) ||
		    ((rlim_t)size_for(usable_count) <= limit.rlim_cur &&
		     !ftruncate(memory_fd, size_for(usable_count))))
			break;
	board = sys_map_part(memory_fd, 0, sizeof(*board));

	int err = board ? waker_open(&waker) : errno;

	if (err)
		return err;
	if (is_new) {
		board->relay_key = sys_random();
		board->wake_key = (uint32_t)sys_random();
	}
	waker_set_key(&waker, board->wake_key);
	return is_new ? vault_add(VAULT_BOARD, memory_fd) : 0;
}

int slots_memory(void)
{
	return memory_fd;
}

struct client *slot_owner(uint32_t slot)
{
	return slot < MAX_SLOTS ? owners[slot] : NULL;
}

bool slots_are_scarce(void)
{
	return open_count >= usable_count / 2;
}

static void give(uint32_t slot, struct client *owner)
{
	owners[slot] = owner;
	ledger->slot_owners[slot] = owner->number;
	owner->slots[owner->lane_count++] = (uint16_t)slot;
	open_count++;
}

/* Whether a lane has yet to read what the slot's last owner sent it. */
static bool is_remembered(uint32_t slot)
{
	for (uint32_t other = 0; other < MAX_SLOTS; other++)
		if (owners[other] && slot_set_has(&board->slots[other].paired, slot))
			return true;
	return false;
}

/* Slots go round, so that each rests as long as it can: that is its QP numbers' time-wait. */
uint16_t slot_open(struct client *owner, uint32_t device, uint64_t wake_name)
{
	for (uint32_t tried = 0; tried < usable_count && owner->lane_count < MAX_LANES; tried++) {
		uint32_t slot = ledger->last_slot = ledger->last_slot % usable_count + 1;
		struct board_slot *record = &board->slots[slot];

		if (owners[slot] || is_remembered(slot))
			continue;
		give(slot, owner);
		record->callers = record->paired = (struct slot_set){ 0 };
		record->tapped = false;
		record->capture = 0;
		record->device = (uint8_t)device;
		record->lid = owner->hello.infiniband ? device_lid(device) : 0;
		record->wake_name = wake_name;
		record->attention = record->cpu = record->called = record->kicked = 0;
		store_release(&record->generation, record->generation | 1);
		return (uint16_t)slot;
	}
	return 0;
}

/* A peer that outlives the slot takes what is left in their pair, and then empties that itself. */
static void end_pairs(uint32_t slot)
{
	for (uint32_t other = 0; other < MAX_SLOTS; other++) {
		struct board_slot *peer = &board->slots[other];

		if (owners[other] && slot_set_has(&peer->paired, slot)) {
			slot_call(peer, slot);
			waker_wake(&waker, peer->wake_name);
		} else if (slot_set_has(&board->slots[slot].paired, other)) {
			fallocate(memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				  (off_t)pair_offset(slot, other), PAIR_STRIDE);
		}
	}
}

static void end_slot(uint32_t slot)
{
	struct board_slot *record = &board->slots[slot];

	store_fenced(&record->generation, (record->generation | 1) + 1);
	counters_add(device_counters(record->device), &record->counters);
	memset(&record->counters, 0, sizeof(record->counters));
	slot_leave(slot, NULL);
	end_pairs(slot);
	store_fenced(&ledger->slot_owners[slot], 0);
}

void slot_close(uint16_t slot)
{
	struct client *owner = owners[slot];

	for (uint32_t i = 0; i < owner->lane_count; i++)
		if (owner->slots[i] == slot)
			owner->slots[i] = owner->slots[--owner->lane_count];
	owners[slot] = NULL;
	open_count--;
	end_slot(slot);
}

void slots_restore(void)
{
	for (uint32_t slot = 0; slot < MAX_SLOTS; slot++) {
		struct client *owner = slot_in_use(&board->slots[slot])
					       ? client_find(ledger->slot_owners[slot])
					       : NULL;

		if (owner)
			give(slot, owner);
	}
	for (uint32_t slot = 0; slot < MAX_SLOTS; slot++)
		if (ledger->slot_owners[slot] && !owners[slot])
			end_slot(slot);
}

static bool has_members(const struct board_group *group)
{
	return memcmp(&group->members, &(struct slot_set){ 0 }, sizeof(group->members)) != 0;
}

static struct board_group *find_group(const struct in6_addr *gid)
{
	struct board_group *unused = NULL;

	for (struct board_group *group = board->groups; group < board->groups + MAX_GROUPS;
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
		store_release(&board->group_count,
			      MAX(board->group_count, (uint32_t)(unused - board->groups) + 1));
	}
	return unused;
}

int slot_join(uint32_t slot, const struct in6_addr *gid)
{
	if (!gid_is_multicast(gid))
		return EINVAL;

	struct board_group *group = find_group(gid);

	if (group)
		atomic_or(&group->members.words[slot / 64], 1ULL << slot % 64);
	return group ? 0 : ENOMEM;
}

void slot_leave(uint32_t slot, const struct in6_addr *gid)
{
	for (uint32_t i = 0; i < MIN(board->group_count, MAX_GROUPS); i++)
		if (!gid || gid_equal(&board->groups[i].gid, gid))
			atomic_and(&board->groups[i].members.words[slot / 64],
				   ~(1ULL << slot % 64));
}

struct counters *device_counters(uint32_t device)
{
	return &ledger->counters[device % MAX_DEVICES];
}

void slots_sum_counters(uint32_t device, struct counters *sum)
{
	*sum = *device_counters(device);
	for (uint32_t slot = 0; slot < MAX_SLOTS; slot++)
		if (owners[slot] && board->slots[slot].device == device)
			counters_add(sum, &board->slots[slot].counters);
}
