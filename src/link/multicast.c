/* Finds a group's member lanes in the shared state, and gives each its copy. */
#include "link/multicast.h"

#define for_each_member(lane_id, set)                                        \
	for (uint32_t lane_id = next_member(set, 0); lane_id < MAX_LANE_IDS; \
	     lane_id = next_member(set, lane_id + 1))

static uint32_t next_member(const struct lane_id_set *set, uint32_t from)
{
	for (; from < MAX_LANE_IDS; from = (from | 63) + 1)
		if (set->words[from / 64] >> from % 64)
			return from + (uint32_t)__builtin_ctzll(set->words[from / 64] >> from % 64);
	return MAX_LANE_IDS;
}

static void find_members(const struct shared_state *shared, const struct in6_addr *gid,
			 struct lane_id_set *members)
{
	uint32_t groups = MIN(load_acquire(&shared->group_count), MAX_GROUPS);

	for (const struct shared_group *group = shared->groups; group < shared->groups + groups;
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
static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	struct multicast_link *multicast = container_of(link, struct multicast_link, link);

	find_members(multicast->local->peers.shared, &packet->route->dgid, &multicast->members);
	for_each_member(lane_id, &multicast->members) {
		local_reserve_for(multicast->local, lane_id, packet, buffer);
		if (!buffer->payload)
			return;
	}
	*buffer = (struct tx_buffer){ multicast->payload };
}

static void commit(struct link *link, const struct packet *packet)
{
	struct multicast_link *multicast = container_of(link, struct multicast_link, link);
	struct link *local = &multicast->local->link;
	struct tx_buffer buffer;

	count(multicast->local->counters, COUNT_MULTICAST_XMIT);
	for_each_member(lane_id, &multicast->members) {
		local_reserve_for(multicast->local, lane_id, packet, &buffer);
		if (buffer.payload) {
			memcpy(buffer.payload, multicast->payload, packet->length);
			link_commit(local, packet);
		}
	}
	if (packet->route->ifindex) {
		link_reserve(multicast->network, packet, &buffer);
		memcpy(buffer.payload, multicast->payload, packet->length);
		link_commit(multicast->network, packet);
		if (packet->opcode == OPCODE_DAMAGED)
			multicast->network->ops->damage(multicast->network);
	}
}

void multicast_init(struct multicast_link *multicast, struct local_link *local,
		    struct link *network)
{
	static const struct link_ops ops = { reserve, commit };
	static const struct link_caps caps = { DELIVERY_BY_ACKS };

	multicast->link = (struct link){ &ops, &caps };
	multicast->local = local;
	multicast->network = network;
}
