/* Translates address vectors, and remembers the routes that they stand for. */
#include "mlx5/vector.h"

#include "base/table.h"

#define HAS_GRH (1U << 30) /* only InfiniBand sets it, since RoCE always has one */
#define GID_INDEX_SHIFT 20
#define RATE_SHIFT 4
#define FIRST_UDP_PORT 0xc000
#define PATH_BITS 0x7f
#define SET_BITS 11
#define WAYS 4

/* All that a route depends on. It has no padding, since it is compared as bytes. */
struct address {
	uint64_t gid[2];
	uint32_t flow_label;
	uint32_t life; /* of the device, plus 1 */
	uint16_t dlid;
	uint8_t is_global : 1, path_bits : 7;
	uint8_t device, gid_index, sl, traffic_class, hop_limit;
};

/* Under `lock`, whose rank is RANK_RINGS. The newest of each set comes first. */
static struct known_route {
	struct address address;
	struct route route;
} known[1 << SET_BITS][WAYS];
static struct lock lock;

static const uint8_t rates[] = {
	IBV_RATE_MAX,	   IBV_RATE_56_GBPS, IBV_RATE_25_GBPS,	IBV_RATE_100_GBPS,
	IBV_RATE_200_GBPS, IBV_RATE_50_GBPS, IBV_RATE_400_GBPS, IBV_RATE_2_5_GBPS,
	IBV_RATE_10_GBPS,  IBV_RATE_30_GBPS, IBV_RATE_5_GBPS,	IBV_RATE_20_GBPS,
	IBV_RATE_40_GBPS,  IBV_RATE_60_GBPS, IBV_RATE_80_GBPS,	IBV_RATE_120_GBPS,
};

uint8_t rate_to_code(uint8_t rate)
{
	const uint8_t *found = memchr(rates, rate, sizeof(rates));

	return found ? (uint8_t)(found - rates) : 0;
}

uint8_t rate_from_code(uint8_t code)
{
	return rates[code % sizeof(rates)];
}

static struct known_route *set_of(const struct context *context, const struct ibv_ah_attr *attr,
				  struct address *address)
{
	uint64_t words[sizeof(*address) / sizeof(uint64_t)], hash = 0;

	*address = (struct address){ .flow_label = attr->grh.flow_label,
				     .life = context->listener.life + 1,
				     .dlid = attr->dlid,
				     .device = (uint8_t)context->listener.device,
				     .gid_index = attr->grh.sgid_index,
				     .is_global = !!attr->is_global,
				     .path_bits = attr->src_path_bits & PATH_BITS,
				     .sl = attr->sl,
				     .traffic_class = attr->grh.traffic_class,
				     .hop_limit = attr->grh.hop_limit };
	memcpy(address->gid, &attr->grh.dgid, sizeof(address->gid));
	memcpy(words, address, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		hash = (hash ^ hash >> 32 ^ words[i]) * GOLDEN_RATIO;
	return known[hash >> (64 - SET_BITS)];
}

/* WAYS if the set lacks it. */
static size_t way_of(const struct known_route *set, const struct address *address)
{
	size_t way = 0;

	while (way < WAYS && memcmp(&set[way].address, address, sizeof(*address)) != 0)
		way++;
	return way;
}

bool route_recall(const struct context *context, const struct ibv_ah_attr *attr,
		  struct route *route)
{
	struct address address;
	const struct known_route *set = set_of(context, attr, &address);

	lock_take(&lock, RANK_RINGS);

	size_t way = way_of(set, &address);

	if (way < WAYS)
		*route = set[way].route;
	lock_release(&lock, RANK_RINGS);
	return way < WAYS;
}

static void remember(const struct context *context, const struct ibv_ah_attr *attr,
		     const struct route *route)
{
	struct address address;
	struct known_route *set = set_of(context, attr, &address);

	lock_take(&lock, RANK_RINGS);

	size_t way = way_of(set, &address);

	memmove(set + 1, set, MIN(way, WAYS - 1) * sizeof(*set));
	*set = (struct known_route){ .address = address, .route = *route };
	lock_release(&lock, RANK_RINGS);
}

int route_learn(const struct context *context, const struct ibv_ah_attr *attr, struct route *route)
{
	int err = ah_resolve(context, attr, route);

	if (!err)
		remember(context, attr, route);
	return err;
}

void vector_from_ah(struct mlx5_wqe_av *vector, const struct ah *ah)
{
	const struct ibv_ah_attr *attr = &ah->attr;
	bool infiniband = settings_get()->infiniband;
	uint32_t flow_label = attr->grh.flow_label & IB_GRH_FLOWLABEL_MASK;
	struct ibv_ah_attr as_read;

	*vector = (struct mlx5_wqe_av){
		.stat_rate_sl = (uint8_t)(rate_to_code(attr->static_rate) << RATE_SHIFT |
					  (infiniband ? attr->sl & 0xf : (attr->sl & 7) << 1)),
	};
	if (infiniband) {
		vector->fl_mlid = attr->src_path_bits & PATH_BITS;
		vector->rlid = htobe16(attr->dlid);
	} else if (!(ah->route.flags & ROUTE_V1)) {
		vector->rlid = htobe16(FIRST_UDP_PORT | ibv_flow_label_to_udp_sport(flow_label));
	}
	if (attr->is_global) {
		memcpy(vector->rmac, ah->route.peer_mac, sizeof(vector->rmac));
		vector->tclass = attr->grh.traffic_class;
		vector->hop_limit = attr->grh.hop_limit;
		vector->grh_gid_fl = htobe32((infiniband ? HAS_GRH : 0) | flow_label |
					     (uint32_t)attr->grh.sgid_index << GID_INDEX_SHIFT);
		memcpy(vector->rgid, &attr->grh.dgid, sizeof(vector->rgid));
	}
	/* The handle's route is newer than any that is remembered. */
	vector_to_attr(vector, &as_read);
	remember(ah->object.context, &as_read, &ah->route);
}

void vector_to_attr(const struct mlx5_wqe_av *vector, struct ibv_ah_attr *attr)
{
	bool infiniband = settings_get()->infiniband;
	uint32_t word = be32toh(vector->grh_gid_fl);

	*attr = (struct ibv_ah_attr){
		.dlid = infiniband ? be16toh(vector->rlid) : 0,
		.sl = infiniband ? vector->stat_rate_sl & 0xf : vector->stat_rate_sl >> 1 & 7,
		.src_path_bits = infiniband ? vector->fl_mlid & PATH_BITS : 0,
		.static_rate = rate_from_code(vector->stat_rate_sl >> RATE_SHIFT),
		.is_global = !infiniband || word & HAS_GRH,
		.port_num = 1,
	};
	if (!attr->is_global)
		return;
	attr->grh = (struct ibv_global_route){ .flow_label = word & IB_GRH_FLOWLABEL_MASK,
					       .sgid_index = (uint8_t)(word >> GID_INDEX_SHIFT),
					       .hop_limit = vector->hop_limit,
					       .traffic_class = vector->tclass };
	memcpy(&attr->grh.dgid, vector->rgid, sizeof(vector->rgid));
}
