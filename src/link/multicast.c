#include "link/multicast.h"

#define for_each_member(slot, set)                                  \
	for (uint32_t slot = next_member(set, 0); slot < MAX_SLOTS; \
	     slot = next_member(set, slot + 1))

static uint32_t next_member(const struct slot_set *set, uint32_t from)
{
	for (; from < MAX_SLOTS; from = (from | 63) + 1)
		if (set->words[from / 64] >> from % 64)
			return from + (uint32_t)__builtin_ctzll(set->words[from / 64] >> from % 64);
	return MAX_SLOTS;
}

static void find_members(const struct board *board, const struct in6_addr *gid,
			 struct slot_set *members)
{
	uint32_t groups = MIN(load_acquire(&board->group_count), MAX_GROUPS);

	for (const struct board_group *group = board->groups; group < board->groups + groups;
	     group++) {
		uint32_t sequence = load_acquire(&group->sequence);

		if (sequence % 2 || !gid_equal(&group->gid, gid))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(members->words); i++)
			members->words[i] = load_acquire(&group->members.words[i]);
		if (load_acquire(&group->sequence) == sequence)
			return;
	}
	memset(members, 0, sizeof(*members));
}

/* Waits for the slowest member, as a lossless fabric would. */
static void reserve(struct link *link, const struct packet *packet, struct room *room)
{
	struct multicast_link *multicast = container_of(link, struct multicast_link, link);

	find_members(multicast->local->peers.board, &packet->route->dgid, &multicast->members);
	for_each_member(slot, &multicast->members) {
		local_reserve_for(multicast->local, slot, packet, room);
		if (!room->payload)
			return;
	}
	room->payload = multicast->payload;
	room->mode = COPY_PLAIN;
}

static void commit(struct link *link, const struct packet *packet)
{
	struct multicast_link *multicast = container_of(link, struct multicast_link, link);
	struct link *local = &multicast->local->link;
	struct room room;

	count(multicast->local->counters, COUNT_MULTICAST_XMIT);
	for_each_member(slot, &multicast->members) {
		local_reserve_for(multicast->local, slot, packet, &room);
		if (room.payload) {
			memcpy(room.payload, multicast->payload, packet->length);
			local->commit(local, packet);
		}
	}
	if (packet->route->ifindex) {
		multicast->network->reserve(multicast->network, packet, &room);
		memcpy(room.payload, multicast->payload, packet->length);
		multicast->network->commit(multicast->network, packet);
		if (packet->opcode == OPCODE_DAMAGED)
			multicast->network->damage(multicast->network);
	}
}

void multicast_init(struct multicast_link *multicast, struct local_link *local,
		    struct link *network)
{
	multicast->link = (struct link){ .reserve = reserve, .commit = commit };
	multicast->local = local;
	multicast->network = network;
}
