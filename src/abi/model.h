/* The card that the device stands in for: urnic's own generous one, or that of --card. */
#pragma once

#include <stdio.h>

#include "base/base.h"

/* What cards differ in. A feature is 0 if the card lacks it. */
enum limit {
	LIMIT_QP,
	LIMIT_QP_WR,
	LIMIT_SGE,
	LIMIT_READ_SGE,
	LIMIT_INLINE, /* on a plain RC QP */
	LIMIT_CQ,
	LIMIT_CQE,
	LIMIT_MR,
	LIMIT_MR_SIZE,
	LIMIT_PD,
	LIMIT_MW,
	LIMIT_AH,
	LIMIT_SRQ,
	LIMIT_SRQ_WR,
	LIMIT_SRQ_SGE,
	LIMIT_SERVED_READS,
	LIMIT_SENT_READS,
	LIMIT_MESSAGE,
	LIMIT_FLOWS,
	LIMIT_GROUPS,
	LIMIT_GROUP_QPS,
	LIMIT_DEVICE_MEMORY,
	LIMIT_VECTORS,
	LIMIT_ATOMICS,
	LIMIT_ATOMIC_WRITE,
	LIMIT_UC,
	LIMIT_RAW_QPS,
	LIMIT_TIMESTAMPS,
	LIMIT_RATE_LIMITS, /* on QPs other than raw packet ones */
	LIMIT_FLUSH,
	LIMIT_DMABUF,
	LIMIT_NULL_MR,
	LIMIT_ECE,
	LIMIT_UD,
	LIMIT_EXTENDED_QPS, /* ibv_wr_*() */
	LIMIT_EXTENDED_CQS,
	LIMIT_CQ_RESIZE,
	LIMIT_REREG,
	LIMIT_PARENT_DOMAINS, /* and thread domains */
	LIMIT_IMPORT,	      /* of a context, and of another process's XRC receive QP */
	LIMIT_NEWEST_VERBS,   /* ibv_reg_mr_ex() and ibv_query_port_speed() */
	LIMIT_RSS_TABLE,      /* the entries of an indirection table */
	LIMIT_TAGS,	      /* in the list of a tag matching SRQ */
	LIMIT_CQ_PERIOD,      /* the longest moderation, in microseconds */

	/* From here on they are sets of bits, as the queries report them. */
	LIMIT_FIRST_SET,
	LIMIT_FLAGS = LIMIT_FIRST_SET,
	LIMIT_ODP,
	LIMIT_RC_ODP,
	LIMIT_UC_ODP,
	LIMIT_UD_ODP,
	LIMIT_XRC_ODP,
	LIMITS,
};

/* Bits of the on-demand paging sets that are newer than the headers that we build with. */
#define ODP_FLUSH (1 << 6)
#define ODP_ATOMIC_WRITE (1 << 7)

/* Bits of device_cap_flags_ex that only the kernel's headers name. */
#define DEVICE_FLUSHES (3ULL << 38)
#define DEVICE_ATOMIC_WRITE (1ULL << 40)

/* What an index of the GID table is kept for. Each kind of address has v1, and then v2. */
enum gid_place {
	PLACE_EMPTY,
	PLACE_LINK_LOCAL_V1,
	PLACE_LINK_LOCAL_V2,
	PLACE_IPV4_V1,
	PLACE_IPV4_V2,
	PLACE_IPV6_V1,
	PLACE_IPV6_V2,
};

/* Whose provider in rdma-core serves the card: see objects/providers/provider.h. */
enum driver {
	DRIVER_OTHER, /* urnic's own card, or one that we know only from its dump */
	DRIVER_MLX5,
	DRIVER_IRDMA,
	DRIVER_BNXT_RE,
	DRIVER_QEDR,
	DRIVER_RXE,
};

#define GID_PLACES 16
#define MODEL_TITLE_SIZE 72

struct model {
	char title[MODEL_TITLE_SIZE]; /* as in "an E810 allows 6" */
	bool is_card;		      /* or else urnic's own */
	uint64_t limits[LIMITS];      /* the card's, which may exceed urnic's: see model_limit() */
	enum driver driver;
	uint16_t part_id;   /* of a ConnectX, which only --mlx5dv shows */
	bool infiniband;    /* a dump says that its port is */
	uint8_t width;	    /* as ibv_query_port() gives it */
	uint16_t speed;	    /* as it gives active_speed_ex */
	uint32_t clock_khz; /* of its timestamps; 0 if they count nanoseconds */
	/* The first indexes of the GID table on Ethernet. Other addresses follow them. */
	uint8_t gid_count;
	uint8_t gid_places[GID_PLACES];
};

void model_init_own(struct model *model);

/* Returns false unless that is the name of a built-in card. Only its letters and digits count. */
bool model_init_named(struct model *model, const char *name);

/* What a dump says of who made its card. */
struct maker {
	const char *device_name;
	uint64_t vendor_id, part_id;
};

/* The built-in card with the same driver, for what a dump does not show; or else urnic's limits. */
void model_init_like(struct model *model, const struct maker *maker);

/* For `--card list`. */
void models_print(FILE *to);

/* What holds: the lower of the card's limit and urnic's own. */
uint64_t model_limit(const struct model *model, enum limit limit);

/* Whose limit that is: the model's title, or "urnic". */
const char *model_source(const struct model *model, enum limit limit);

/* Whether the GID table has RoCE v1 entries. */
bool model_has_roce_v1(const struct model *model);
