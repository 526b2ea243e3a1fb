/* Reads a UMR entry: its own control segment, a key's context, and the key's entries. */
#include "mlx5/umr.h"

#include <infiniband/mlx5dv.h>

#include "memory/keys.h"

#define MASK(field) ((uint64_t)MLX5_WQE_UMR_CTRL_MKEY_MASK_##field)
#define RIGHTS_MASK                                                                        \
	(MASK(ACCESS_LOCAL_WRITE) | MASK(ACCESS_REMOTE_READ) | MASK(ACCESS_REMOTE_WRITE) | \
	 MASK(ACCESS_ATOMIC))
/* Local reading is always allowed, and a key serves every QP. mlx5dv.h lacks the first bit. */
#define IGNORED_MASK (1ULL << 17 | MASK(QPN))
#define KNOWN_MASK \
	(RIGHTS_MASK | IGNORED_MASK | MASK(LEN) | MASK(START_ADDR) | MASK(MKEY) | MASK(FREE))
/* In the place of the first entry's key, it says that the entries are interleaved. */
#define REPEAT_BLOCK 0x400

struct umr {
	struct mlx5_wqe_umr_ctrl_seg control;
	struct mlx5_wqe_mkey_context_seg context;
};

static uint32_t rights_of(uint8_t flags)
{
	return (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE
								       : 0) |
	       (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ
								       : 0) |
	       (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE
									: 0) |
	       (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

/* Those of 0 bytes only pad the list to whole blocks. */
static void read_list(const struct mlx5_wqe_umr_klm_seg *list, uint32_t count, struct send_wqe *wqe)
{
	for (const struct mlx5_wqe_umr_klm_seg *entry = list; entry < list + count; entry++)
		if (entry->byte_count)
			wqe_set_piece(wqe, wqe->layout.count++,
				      (struct key_piece){ .iova = be64toh(entry->address),
							  .length = be32toh(entry->byte_count),
							  .key = be32toh(entry->mkey) });
}

/* `count` includes the block's own segment. */
static const char *read_interleaved(const struct mlx5_wqe_umr_repeat_block_seg *block,
				    uint32_t count, struct send_wqe *wqe)
{
	const struct mlx5_wqe_umr_repeat_ent_seg *entry = (const void *)(block + 1);

	if (be16toh(block->num_ent) >= count)
		return "its num_ent runs past its klm_octowords";
	wqe->layout.rounds = be32toh(block->repeat_count);
	for (; wqe->layout.rounds && wqe->layout.count < be16toh(block->num_ent); entry++)
		wqe_set_piece(wqe, wqe->layout.count++,
			      (struct key_piece){ .iova = be64toh(entry->va),
						  .bytes = be16toh(entry->byte_count),
						  .stride = be16toh(entry->stride),
						  .key = be32toh(entry->memkey) });
	return NULL;
}

static const char *read_pieces(const struct umr *umr, size_t size, struct send_wqe *wqe)
{
	const struct mlx5_wqe_umr_klm_seg *list = (const void *)(umr + 1);
	uint32_t count = be16toh(umr->control.klm_octowords);

	if (!count)
		return NULL;
	if (!(umr->control.flags & MLX5_WQE_UMR_CTRL_FLAG_INLINE))
		return "its key's entries are not inline, which is not supported";
	if (umr->control.flags & MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET &&
	    umr->control.translation_offset)
		return "it has a translation_offset, which is not supported";
	if (count > (size - sizeof(*umr)) / sizeof(*list))
		return "its klm_octowords run past its ds";
	wqe->layout.changes |= LAYOUT_PIECES;
	if (be32toh(list->mkey) == REPEAT_BLOCK)
		return read_interleaved((const void *)list, count, wqe);
	read_list(list, count, wqe);
	return NULL;
}

const char *umr_translate(const uint8_t *bytes, size_t size, struct send_wqe *wqe)
{
	const struct umr *umr = (const void *)bytes;

	if (size < sizeof(*umr))
		return "its ds leaves no room for a key's context";

	uint64_t mask = be64toh(umr->control.mkey_mask);
	uint32_t tagged =
		(wqe->imm & ~KEY_TAG_MASK) | (be32toh(umr->context.qpn_mkey) & KEY_TAG_MASK);

	if (mask & MASK(FREE) && umr->context.free & MLX5_WQE_MKEY_CONTEXT_FREE) {
		wqe->op = WQE_INVALIDATE;
		return NULL;
	}
	if (mask & ~KNOWN_MASK)
		return "its mkey_mask has a field that is not supported";
	if (mask & RIGHTS_MASK && ~mask & RIGHTS_MASK)
		return "its mkey_mask has only some of the access flags, which is not supported";
	wqe->layout =
		(struct wqe_layout){ .key = mask & MASK(MKEY) ? tagged : wqe->imm,
				     .changes =
					     (mask & RIGHTS_MASK ? LAYOUT_ACCESS : 0) |
					     (mask & MASK(START_ADDR) ? LAYOUT_IOVA : 0) |
					     (mask & MASK(LEN) ? LAYOUT_LENGTH : 0) |
					     (mask & MASK(FREE) ? LAYOUT_VALIDATE : 0) |
					     (umr->control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE
						      ? LAYOUT_IF_INVALID
						      : 0),
				     .access = rights_of(umr->context.access_flags),
				     .iova = be64toh(umr->context.start_addr),
				     .length = be64toh(umr->context.len) };
	return read_pieces(umr, size, wqe);
}
