#include "agent/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "link/ring.h"

/* The last slot would hold the multicast QP number. */
#define USABLE_SLOTS (MAX_SLOTS - 2)

/* One lane's end of a pair. It holds the memory until that lane has fetched it. */
struct pair_end {
	struct list node;
	uint32_t peer_slot, peer_generation;
	int memory_fd;
};

static struct slot {
	struct client *owner;
	struct list pairs;
} slots[MAX_SLOTS];

struct board *board;
static uint32_t last_opened;

int slots_init(void)
{
	int fd = sys_sealed_memfd("urnic-board", sizeof(*board));

	board = fd < 0 ? NULL : sys_map(fd, sizeof(*board));
	for (uint32_t slot = 0; slot < MAX_SLOTS; slot++)
		list_init(&slots[slot].pairs);
	/* Peers may still be sending to the numbers of an agent that has just ended. */
	last_opened = (uint32_t)sys_random();
	if (!board)
		return -1;
	board->relay_key = sys_random();
	return fd;
}

struct client *slot_owner(uint32_t slot)
{
	return slot < MAX_SLOTS ? slots[slot].owner : NULL;
}

/* Slots go round, so that each rests as long as it can: that is its QP numbers' time-wait. */
uint16_t slot_open(struct client *owner, uint32_t device)
{
	for (uint32_t tried = 0; tried < USABLE_SLOTS; tried++) {
		last_opened = last_opened % USABLE_SLOTS + 1;
		if (slots[last_opened].owner)
			continue;

		struct board_slot *record = &board->slots[last_opened];

		slots[last_opened].owner = owner;
		memset(&record->callers, 0, sizeof(record->callers));
		record->tapped = false;
		record->capture = 0;
		record->device = (uint8_t)device;
		record->lid = owner->hello.infiniband ? device_lid(device) : 0;
		record->attention = record->cpu = record->called = record->kicked = 0;
		store_release(&record->generation, record->generation | 1);
		return (uint16_t)last_opened;
	}
	return 0;
}

static struct pair_end *find_end(uint32_t slot, uint32_t peer_slot)
{
	list_for_each(end, &slots[slot].pairs, struct pair_end, node)
		if (end->peer_slot == peer_slot)
			return end;
	return NULL;
}

static void free_end(struct pair_end *end)
{
	if (!end)
		return;
	list_remove(&end->node);
	fd_close(end->memory_fd);
	free(end);
}

static bool peer_lives(const struct pair_end *end)
{
	return slots[end->peer_slot].owner &&
	       board->slots[end->peer_slot].generation == end->peer_generation;
}

static void tell_of_death(uint32_t slot, uint32_t dead_slot)
{
	struct pair_end *end = find_end(slot, dead_slot);

	/* If it has yet to fetch the pair, what the dead lane wrote there still awaits it. */
	if (end && end->memory_fd < 0)
		free_end(end);
	slot_call(&board->slots[slot], dead_slot);
	sys_signal(slots[slot].owner->wake_fd);
}

void slot_close(uint16_t slot)
{
	struct board_slot *record = &board->slots[slot];

	slots[slot].owner = NULL;
	store_release(&record->generation, (record->generation | 1) + 1);
	counters_add(device_counters(record->device), &record->counters);
	memset(&record->counters, 0, sizeof(record->counters));
	slot_leave(slot, NULL);
	list_for_each_safe(end, &slots[slot].pairs, struct pair_end, node) {
		if (peer_lives(end))
			tell_of_death(end->peer_slot, slot);
		free_end(end);
	}
}

static struct pair_end *add_end(uint32_t slot, uint32_t peer_slot, int memory_fd)
{
	struct pair_end *end = malloc(sizeof(*end));
	int copy = fcntl(memory_fd, F_DUPFD_CLOEXEC, 0);

	if (!end || copy < 0) {
		fd_close(copy);
		free(end);
		return NULL;
	}
	free_end(find_end(slot, peer_slot));
	*end = (struct pair_end){ .peer_slot = peer_slot,
				  .peer_generation = board->slots[peer_slot].generation,
				  .memory_fd = copy };
	list_append(&slots[slot].pairs, &end->node);
	return end;
}

static struct pair_end *create_pair(uint32_t slot, uint32_t peer_slot)
{
	int fd = sys_sealed_memfd("urnic-pair", sizeof(struct pair));
	struct pair_end *end = fd < 0 ? NULL : add_end(slot, peer_slot, fd);

	if (end && slot != peer_slot && !add_end(peer_slot, slot, fd)) {
		free_end(end);
		end = NULL;
	}
	fd_close(fd);
	return end;
}

int slot_pair(struct message_lane *request, struct fd_list *fds)
{
	if (request->peer_slot >= MAX_SLOTS)
		return EINVAL;

	struct pair_end *end = find_end(request->slot, request->peer_slot);

	if (!end && request->create && slots[request->peer_slot].owner) {
		end = create_pair(request->slot, request->peer_slot);
		if (!end)
			return errno;
	}
	if (!end)
		return ENOENT;

	/* A lane that could not take its pair, for want of a descriptor, asks again. */
	bool lives = peer_lives(end);
	int memory_fd = end->memory_fd < 0 ? -1 : fcntl(end->memory_fd, F_DUPFD_CLOEXEC, 0);
	int wake_fd = lives ? fcntl(slots[end->peer_slot].owner->wake_fd, F_DUPFD_CLOEXEC, 0) : -1;

	fd_list_add(fds, memory_fd);
	fd_list_add(fds, wake_fd);
	if (memory_fd < 0 || (lives && wake_fd < 0))
		return end->memory_fd < 0 ? ENOENT : EMFILE;
	request->generation = end->peer_generation;
	if (!lives)
		free_end(end);
	return 0;
}

void slot_paired(const struct message_lane *request)
{
	struct pair_end *end = find_end(request->slot, request->peer_slot);

	if (end && !peer_lives(end)) {
		free_end(end);
	} else if (end) {
		fd_close(end->memory_fd);
		end->memory_fd = -1;
	}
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
	static struct counters counters[MAX_DEVICES];

	return &counters[device % MAX_DEVICES];
}

void slots_sum_counters(uint32_t device, struct counters *sum)
{
	*sum = *device_counters(device);
	for (uint32_t slot = 0; slot < MAX_SLOTS; slot++)
		if (slots[slot].owner && board->slots[slot].device == device)
			counters_add(sum, &board->slots[slot].counters);
}
