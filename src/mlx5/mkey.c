/* Indirect keys that a program makes with a call, and lays out with requests. */
#include "mlx5/front.h"

#define KNOWN_FLAGS                                                                      \
	(MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG | \
	 MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE)
/* The card counts entries in blocks of this many. */
#define ENTRIES_PER_BLOCK 4

struct direct_mkey {
	struct mlx5dv_mkey dv;
	struct mr own;
};

static const struct front_end mkey_front_end = {
	.kinds = { [OBJECT_MR] = { .verb = "mlx5dv_create_mkey",
				   .room = offsetof(struct direct_mkey, own) } }
};

EXPORT struct mlx5dv_mkey *mlx5dv_create_mkey(struct mlx5dv_mkey_init_attr *attr)
{
	int err = direct_check(__func__, attr->pd->context);

	if (err)
		return null_with(err);
	if (!(attr->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT) ||
	    attr->create_flags & ~KNOWN_FLAGS)
		return refuse_null(
			EOPNOTSUPP,
			"mlx5dv_create_mkey refused: a key is indirect, and has no signature or crypto; its create_flags are %#x",
			attr->create_flags);

	struct builder builder = { .front = &mkey_front_end,
				   .context = to_context(attr->pd->context) };
	uint32_t entries = (uint32_t)align_up(attr->max_entries, ENTRIES_PER_BLOCK);
	struct mr *mr = mr_create_indirect(builder, to_pd(attr->pd), entries, 0);

	if (mr)
		attr->max_entries = (uint16_t)MIN(entries, UINT16_MAX);
	return SHOW(mr, struct mlx5dv_mkey, .lkey = mr->rkey, .rkey = mr->rkey);
}

EXPORT int mlx5dv_destroy_mkey(struct mlx5dv_mkey *mkey)
{
	return verb_result(object_destroy(&container_of(mkey, struct direct_mkey, dv)->own.object));
}
