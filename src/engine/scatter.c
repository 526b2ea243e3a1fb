/* Walks a scatter list, entry by entry. */
#include "engine/scatter.h"

bool wqe_check_readable(const struct accessor *by, const struct send_wqe *wqe)
{
	for (const struct ibv_sge *sge = wqe->sge; sge < wqe->sge + wqe->num_sge; sge++) {
		struct access access = { by, "send", 0, sge->lkey, sge->addr, sge->length };

		if (sge->length && !key_check(&access))
			return false;
	}
	return true;
}

bool sge_scatter(const struct sge_list *list, uint32_t offset, const void *from, uint32_t length,
		 enum copy_mode mode)
{
	for_each_piece(piece, list, IBV_ACCESS_LOCAL_WRITE, offset, length)
		if (!key_write(&piece.access, (const uint8_t *)from + piece.done, mode))
			return false;
	return true;
}

static struct sge_list source_of(const struct accessor *by, const struct send_wqe *wqe)
{
	return (struct sge_list){
		.by = by, .what = "send", .sge = wqe->sge, .count = wqe->num_sge
	};
}

bool wqe_gather(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset,
		uint32_t length, const struct tx_buffer *to)
{
	struct sge_list list = source_of(by, wqe);

	if (wqe->flags & WQE_INLINE) {
		memcpy(to->payload, (const char *)wqe->sge + offset, length);
		return true;
	}
	for_each_piece(piece, &list, 0, offset, length)
		if (!key_read(&piece.access, to->payload + piece.done, to->mode, to->crc))
			return false;
	return true;
}

struct access wqe_source_at(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset)
{
	struct sge_list list = source_of(by, wqe);
	struct piece piece = piece_before(&list, 0, offset);

	invariant(offset < wqe->length && !(wqe->flags & WQE_INLINE));
	piece_next(&piece, wqe->length - offset);
	return piece.access;
}
