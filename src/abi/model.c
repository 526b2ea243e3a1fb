/* The built-in cards. docs/cards.md says which of their figures are sourced, and which are guessed.
 */
#include "abi/model.h"

#include <ctype.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <string.h>

#include "base/identity.h"
#include "base/limits.h"

#define ODP_UD (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_UC (ODP_UD | IBV_ODP_SUPPORT_WRITE)
#define ODP_RC (ODP_UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)
#define ODP_XRC (ODP_RC & ~IBV_ODP_SUPPORT_RECV)

/* Of the known providers, only mlx5 has every one of these verbs. */
#define ALL_VERBS                                                                      \
	[LIMIT_UD] = true, [LIMIT_EXTENDED_QPS] = true, [LIMIT_EXTENDED_CQS] = true,   \
	[LIMIT_CQ_RESIZE] = true, [LIMIT_REREG] = true, [LIMIT_PARENT_DOMAINS] = true, \
	[LIMIT_IMPORT] = true, [LIMIT_NEWEST_VERBS] = true

static const struct model own = {
	"urnic",
	.limits = {
		[LIMIT_QP] = MAX_QP, [LIMIT_QP_WR] = MAX_QP_WR, [LIMIT_SGE] = MAX_SGE,
		[LIMIT_READ_SGE] = MAX_SGE, [LIMIT_INLINE] = MAX_INLINE, [LIMIT_CQ] = MAX_CQ,
		[LIMIT_CQE] = MAX_CQE, [LIMIT_MR] = MAX_MR, [LIMIT_MR_SIZE] = UINT64_MAX,
		[LIMIT_PD] = MAX_PD, [LIMIT_MW] = MAX_MR, [LIMIT_AH] = MAX_AH, [LIMIT_SRQ] = MAX_SRQ,
		[LIMIT_SRQ_WR] = MAX_QP_WR, [LIMIT_SRQ_SGE] = MAX_SGE,
		[LIMIT_SERVED_READS] = MAX_RD_ATOMIC, [LIMIT_SENT_READS] = MAX_RD_ATOMIC,
		[LIMIT_MESSAGE] = MAX_MESSAGE, [LIMIT_FLOWS] = MAX_FLOWS, [LIMIT_GROUPS] = MAX_GROUPS,
		[LIMIT_GROUP_QPS] = MAX_GROUP_QPS, [LIMIT_DEVICE_MEMORY] = MAX_DEVICE_MEMORY,
		[LIMIT_VECTORS] = MAX_COMP_VECTORS, [LIMIT_ATOMICS] = IBV_ATOMIC_HCA,
		[LIMIT_ATOMIC_WRITE] = true, [LIMIT_UC] = true, [LIMIT_RAW_QPS] = true,
		[LIMIT_TIMESTAMPS] = true, [LIMIT_RATE_LIMITS] = true, [LIMIT_FLUSH] = true,
		[LIMIT_DMABUF] = true, [LIMIT_NULL_MR] = true, [LIMIT_ECE] = true,
		[LIMIT_CQ_PERIOD] = MAX_CQ_PERIOD, [LIMIT_RSS_TABLE] = MAX_RSS_TABLE,
		[LIMIT_TAGS] = MAX_TAGS, ALL_VERBS,
		[LIMIT_FLAGS] = UINT32_MAX, /* see device_flags() */
		[LIMIT_ODP] = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		[LIMIT_RC_ODP] = ODP_RC | ODP_FLUSH | ODP_ATOMIC_WRITE,
		[LIMIT_UC_ODP] = ODP_UC, [LIMIT_UD_ODP] = ODP_UD, [LIMIT_XRC_ODP] = ODP_XRC,
	},
	.width = PORT_WIDTH_4X,
	.speed = PORT_SPEED_EDR,
};

#define WINDOW_FLAGS (IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B)
#define RARE_FLAGS (IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_UD_IP_CSUM | IBV_DEVICE_XRC)
#define FLAGS_WITHOUT(flags) (UINT32_MAX & ~(uint32_t)((flags) | RARE_FLAGS))
#define V2_ONLY .gid_count = 2, .gid_places = { PLACE_LINK_LOCAL_V2, PLACE_IPV4_V2 }
#define V1_AND_V2       \
	.gid_count = 4, \
	.gid_places = { PLACE_LINK_LOCAL_V1, PLACE_LINK_LOCAL_V2, PLACE_IPV4_V1, PLACE_IPV4_V2 }
/* For a figure that we have not found. urnic's own then holds. */
#define UNKNOWN UINT64_MAX

/* clang-format off */
static const struct {
	const char *name, *description;
	uint32_t vendor_id;
	const char *prefix; /* of the names that its driver gives to devices */
	struct model model; /* a feature that is left out is lacking */
} cards[] = {
	{ "connectx6", "NVIDIA ConnectX-6 Dx (mlx5)", 0x02c9, "mlx5_", {
		"a ConnectX-6", true, {
			[LIMIT_QP] = 131072, [LIMIT_QP_WR] = 32768, [LIMIT_SGE] = 30,
			[LIMIT_READ_SGE] = 30, [LIMIT_INLINE] = 828, [LIMIT_CQ] = 16777216,
			[LIMIT_CQE] = 4194303, [LIMIT_MR] = 16777216, [LIMIT_MR_SIZE] = UINT64_MAX,
			[LIMIT_PD] = 8388608, [LIMIT_MW] = 16777216, [LIMIT_AH] = INT32_MAX,
			[LIMIT_SRQ] = 8388608, [LIMIT_SRQ_WR] = 32767, [LIMIT_SRQ_SGE] = 31,
			[LIMIT_SERVED_READS] = 16, [LIMIT_SENT_READS] = 16, [LIMIT_MESSAGE] = 1 << 30,
			[LIMIT_GROUPS] = 2097152, [LIMIT_GROUP_QPS] = 240,
			[LIMIT_DEVICE_MEMORY] = 131072, [LIMIT_VECTORS] = 63,
			[LIMIT_ATOMICS] = IBV_ATOMIC_HCA, [LIMIT_UC] = true, [LIMIT_RAW_QPS] = true,
			[LIMIT_FLOWS] = UNKNOWN, [LIMIT_TIMESTAMPS] = true, [LIMIT_FLAGS] = 0xed721c36,
			[LIMIT_DMABUF] = true, [LIMIT_NULL_MR] = true, [LIMIT_ECE] = true,
			[LIMIT_CQ_PERIOD] = 4095, [LIMIT_RSS_TABLE] = 2048, ALL_VERBS,
			[LIMIT_ODP] = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			[LIMIT_RC_ODP] = ODP_RC & ~IBV_ODP_SUPPORT_ATOMIC,
			[LIMIT_UD_ODP] = IBV_ODP_SUPPORT_SEND,
			[LIMIT_XRC_ODP] = ODP_XRC & ~IBV_ODP_SUPPORT_ATOMIC,
		},
		.driver = DRIVER_MLX5, .part_id = CONNECTX_6_DX, .width = PORT_WIDTH_2X, .speed = PORT_SPEED_HDR, V1_AND_V2,
	} },
	{ "e810", "Intel E810 (irdma)", 0x8086, "irdma", {
		"an E810", true, {
			[LIMIT_QP] = 4092, [LIMIT_QP_WR] = 8127, [LIMIT_SGE] = 6, [LIMIT_READ_SGE] = 6,
			[LIMIT_INLINE] = 101, [LIMIT_CQ] = 8189, [LIMIT_CQE] = 1048574,
			[LIMIT_MR] = 4194301, [LIMIT_MR_SIZE] = 1ULL << 45, [LIMIT_PD] = 262141,
			[LIMIT_AH] = 131072, [LIMIT_SERVED_READS] = 8, [LIMIT_SENT_READS] = 8,
			[LIMIT_MESSAGE] = UNKNOWN, [LIMIT_GROUPS] = UNKNOWN, [LIMIT_GROUP_QPS] = UNKNOWN,
			[LIMIT_VECTORS] = UNKNOWN, [LIMIT_FLAGS] = FLAGS_WITHOUT(0),
			[LIMIT_MW] = UNKNOWN, [LIMIT_DMABUF] = true, [LIMIT_UD] = true,
			[LIMIT_EXTENDED_CQS] = true, [LIMIT_CQ_RESIZE] = true, [LIMIT_REREG] = true,
		},
		.driver = DRIVER_IRDMA, .width = PORT_WIDTH_4X, .speed = PORT_SPEED_EDR, V2_ONLY,
	} },
	{ "bnxt", "Broadcom NetXtreme-E (bnxt_re)", 0x14e4, "bnxt_re", {
		"a Broadcom NetXtreme", true, {
			[LIMIT_QP] = 131073, [LIMIT_QP_WR] = 4351, [LIMIT_SGE] = 6, [LIMIT_READ_SGE] = 6,
			[LIMIT_INLINE] = 96, [LIMIT_CQ] = 65536, [LIMIT_CQE] = 8388607,
			[LIMIT_MR] = UNKNOWN, [LIMIT_MR_SIZE] = UNKNOWN, [LIMIT_PD] = UNKNOWN,
			[LIMIT_AH] = UNKNOWN, [LIMIT_SRQ] = UNKNOWN,
			[LIMIT_SRQ_WR] = UNKNOWN, [LIMIT_SRQ_SGE] = 6, [LIMIT_SERVED_READS] = 126,
			[LIMIT_SENT_READS] = 126, [LIMIT_MESSAGE] = UNKNOWN, [LIMIT_VECTORS] = UNKNOWN,
			[LIMIT_ATOMICS] = UNKNOWN, [LIMIT_FLAGS] = FLAGS_WITHOUT(WINDOW_FLAGS),
			[LIMIT_DMABUF] = true, [LIMIT_UD] = true, [LIMIT_EXTENDED_QPS] = true,
			[LIMIT_CQ_RESIZE] = true,
		},
		.driver = DRIVER_BNXT_RE, .width = PORT_WIDTH_4X, .speed = PORT_SPEED_EDR, V1_AND_V2,
	} },
	{ "qedr", "QLogic FastLinQ (qedr)", 0x1077, "qedr", {
		"a QLogic FastLinQ", true, {
			[LIMIT_QP] = 8568, [LIMIT_QP_WR] = 32767, [LIMIT_SGE] = 4, [LIMIT_READ_SGE] = 4,
			[LIMIT_INLINE] = 256, [LIMIT_CQ] = 17136, [LIMIT_CQE] = 8388480,
			[LIMIT_MR] = 131070, [LIMIT_MR_SIZE] = 1ULL << 40, [LIMIT_PD] = 65536,
			[LIMIT_SRQ] = UNKNOWN,
			[LIMIT_SRQ_WR] = UNKNOWN, [LIMIT_SRQ_SGE] = 4, [LIMIT_SERVED_READS] = 32,
			[LIMIT_SENT_READS] = 32, [LIMIT_MESSAGE] = UNKNOWN, [LIMIT_VECTORS] = UNKNOWN,
			[LIMIT_ATOMICS] = UNKNOWN,
			[LIMIT_FLAGS] = FLAGS_WITHOUT(WINDOW_FLAGS) | IBV_DEVICE_XRC,
		},
		.driver = DRIVER_QEDR, .width = PORT_WIDTH_1X, .speed = PORT_SPEED_EDR, V1_AND_V2,
	} },
	{ "soft-roce", "Soft-RoCE in Linux 6.12 (rxe)", 0xffffff, "rxe", {
		"Soft-RoCE", true, {
			[LIMIT_QP] = 1048560, [LIMIT_QP_WR] = 1048576, [LIMIT_SGE] = 32,
			[LIMIT_READ_SGE] = 32, [LIMIT_INLINE] = 512, [LIMIT_CQ] = 1048576,
			[LIMIT_CQE] = 32767, [LIMIT_MR] = 524287, [LIMIT_MR_SIZE] = UINT64_MAX,
			[LIMIT_PD] = 1048576, [LIMIT_MW] = 524287, [LIMIT_AH] = 32767,
			[LIMIT_SRQ] = 917503, [LIMIT_SRQ_WR] = 1048576, [LIMIT_SRQ_SGE] = 27,
			[LIMIT_SERVED_READS] = 128, [LIMIT_SENT_READS] = 128, [LIMIT_MESSAGE] = 1U << 31,
			[LIMIT_GROUPS] = 8192, [LIMIT_GROUP_QPS] = 56, [LIMIT_VECTORS] = UNKNOWN,
			[LIMIT_ATOMICS] = IBV_ATOMIC_HCA, [LIMIT_ATOMIC_WRITE] = true, [LIMIT_UC] = true,
			[LIMIT_FLUSH] = true, [LIMIT_FLAGS] = 0x01223c76, [LIMIT_UD] = true,
			[LIMIT_EXTENDED_QPS] = true, [LIMIT_EXTENDED_CQS] = true, [LIMIT_CQ_RESIZE] = true,
		},
		.driver = DRIVER_RXE, .width = PORT_WIDTH_1X, .speed = PORT_SPEED_SDR, V2_ONLY,
	} },
};
/* clang-format on */

void model_init_own(struct model *model)
{
	*model = own;
}

static const char *skip_others(const char *text)
{
	while (*text && !isalnum((unsigned char)*text) && *text != '/' && *text != '.')
		text++;
	return text;
}

static bool same_name(const char *name, const char *typed)
{
	for (;; name++, typed++) {
		name = skip_others(name);
		typed = skip_others(typed);
		if (!*name || *name != tolower((unsigned char)*typed))
			return !*name && !*typed;
	}
}

bool model_init_named(struct model *model, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		if (same_name(cards[i].name, name)) {
			*model = cards[i].model;
			return true;
		}
	}
	return false;
}

/* These vendors' older cards have drivers that we do not know: ConnectX-3 and TrueScale. */
static bool has_older_driver(const struct maker *maker)
{
	uint64_t part = maker->part_id;

	if (maker->vendor_id == 0x02c9)
		return (part >= 0x1002 && part <= 0x1010) || (part >= 0x6000 && part <= 0x6fff);
	return maker->vendor_id == 0x1077 && part >= 0x7000 && part <= 0x7fff;
}

/* A card that is sold under another's brand has that vendor's id, so its name comes first. */
static const struct model *find_like(const struct maker *maker)
{
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++)
		if (!strncmp(maker->device_name, cards[i].prefix, strlen(cards[i].prefix)))
			return &cards[i].model;
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++)
		if (cards[i].vendor_id == maker->vendor_id && !has_older_driver(maker))
			return &cards[i].model;
	return NULL;
}

void model_init_like(struct model *model, const struct maker *maker)
{
	const struct model *like = find_like(maker);

	*model = like ? *like : own;
	model->is_card = true;
	if (model->driver == DRIVER_MLX5 && (uint16_t)maker->part_id)
		model->part_id = (uint16_t)maker->part_id;
	if (!like)
		model->limits[LIMIT_INLINE] = model->limits[LIMIT_FLOWS] = UNKNOWN;
}

void models_print(FILE *to)
{
	static const enum limit shown[] = { LIMIT_QP_WR, LIMIT_SGE, LIMIT_INLINE,
					    LIMIT_SENT_READS };

	fprintf(to, "%-10s %6s %6s %6s %6s  %-8s %-5s %-9s %s\n", "name", "depth", "SGEs", "inline",
		"READs", "atomics", "SRQs", "IPv4 GID", "card");
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		const struct model *model = &cards[i].model;

		fprintf(to, "%-10s", cards[i].name);
		for (size_t column = 0; column < ARRAY_SIZE(shown); column++)
			fprintf(to, " %6" PRIu64, model_limit(model, shown[column]));
		fprintf(to, "  %-8s %-5s %-9u %s\n", model->limits[LIMIT_ATOMICS] ? "yes" : "no",
			model->limits[LIMIT_SRQ] ? "yes" : "no", model->gid_count - 1,
			cards[i].description);
	}
}

uint64_t model_limit(const struct model *model, enum limit limit)
{
	if (limit >= LIMIT_FIRST_SET)
		return model->limits[limit] & own.limits[limit];
	return MIN(model->limits[limit], own.limits[limit]);
}

const char *model_source(const struct model *model, enum limit limit)
{
	return limit < LIMIT_FIRST_SET && model->limits[limit] > own.limits[limit] ? own.title
										   : model->title;
}

bool model_has_roce_v1(const struct model *model)
{
	for (int i = 0; i < model->gid_count; i++)
		if (model->gid_places[i] % 2)
			return true;
	return false;
}
