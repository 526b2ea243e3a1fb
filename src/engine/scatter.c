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

static inline bool walk(const struct sge_list *list, uint32_t right, uint32_t offset, char *buffer,
			uint32_t length, enum copy_mode mode)
{
	for (const struct ibv_sge *sge = list->sge; length; sge++) {
		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}

		uint32_t piece = MIN(length, sge->length - offset);
		struct access access = { list->by,  list->what,		right,
					 sge->lkey, sge->addr + offset, piece };

		if (right ? !key_write(&access, buffer, mode) : !key_read(&access, buffer, mode))
			return false;
		buffer += piece;
		length -= piece;
		offset = 0;
	}
	return true;
}

bool sge_scatter(const struct sge_list *list, uint32_t offset, const void *from, uint32_t length,
		 enum copy_mode mode)
{
	return walk(list, IBV_ACCESS_LOCAL_WRITE, offset, (char *)from, length, mode);
}

bool wqe_gather(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset, void *to,
		uint32_t length, enum copy_mode mode)
{
	if (!(wqe->flags & WQE_INLINE))
		return walk(&(struct sge_list){ by, "send", wqe->sge, wqe->num_sge }, 0, offset, to,
			    length, mode);
	memcpy(to, (const char *)wqe->sge + offset, length);
	return true;
}
