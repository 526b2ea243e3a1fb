/* Walks a scatter list, entry by entry. */
#include "engine/scatter.h"

bool sge_check_readable(const struct sge_list *list)
{
	for (const struct ibv_sge *sge = list->sge; sge < list->sge + list->count; sge++) {
		struct access access = {
			list->by, list->what, 0, sge->lkey, sge->addr, sge->length
		};

		if (sge->length && !key_check(&access))
			return false;
	}
	return true;
}

static inline bool walk(const struct sge_list *list, uint32_t offset, struct transfer rest)
{
	uint32_t right = rest.writing ? IBV_ACCESS_LOCAL_WRITE : 0;

	for (const struct ibv_sge *sge = list->sge; rest.length; sge++) {
		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}

		uint64_t piece = MIN(rest.length, sge->length - offset);
		struct access access = { list->by,  list->what,		right,
					 sge->lkey, sge->addr + offset, piece };

		if (rest.writing ? !key_write(&access, rest.buffer, rest.mode)
				 : !key_read(&access, rest.buffer, rest.mode, rest.crc))
			return false;
		rest.buffer += piece;
		rest.length -= piece;
		offset = 0;
	}
	return true;
}

bool sge_scatter(const struct sge_list *list, uint32_t offset, const void *from, uint32_t length,
		 enum copy_mode mode)
{
	return walk(list, offset, (struct transfer){ (char *)from, length, true, mode });
}

bool wqe_gather(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset,
		uint32_t length, const struct tx_buffer *to)
{
	if (!(wqe->flags & WQE_INLINE))
		return walk(
			&(struct sge_list){ by, "send", wqe->sge, wqe->num_sge }, offset,
			(struct transfer){ (char *)to->payload, length, false, to->mode, to->crc });
	memcpy(to->payload, (const char *)wqe->sge + offset, length);
	return true;
}

struct access wqe_source_at(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset)
{
	const struct ibv_sge *sge = wqe->sge;

	for (; offset >= sge->length; sge++)
		offset -= sge->length;
	return (struct access){ by, .key = sge->lkey, .iova = sge->addr + offset,
				.length = sge->length - offset };
}
