/* Sends each write of a gated QP its way: to the bus, or to the host's memory, perhaps late. */
#include "engine/gate/far_writes.h"
#include "engine/gate/late_stores.h"

static bool write_as(struct qp *qp, enum far_step_kind kind, const struct access *access,
		     const void *from, enum copy_mode mode)
{
	if (!far_target(qp, access))
		return late_stores_write(qp, access, from, mode);
	late_stores_land(qp);
	return far_write(qp, kind, access, from, mode);
}

bool gate_write(struct qp *qp, const struct access *access, const void *from, enum copy_mode mode)
{
	return write_as(qp, FAR_WRITE, access, from, mode);
}

bool gate_scatter(struct qp *qp, const struct sge_list *list, uint32_t offset, const void *from,
		  uint32_t length, enum copy_mode mode)
{
	enum far_step_kind kind =
		qp->resp.recv && list->sge == qp->resp.recv->sge ? FAR_RECEIVE : FAR_RESPONSE;

	/* Two messages may fill the same buffer. */
	if (!offset)
		late_stores_land(qp);
	for_each_piece(piece, list, IBV_ACCESS_LOCAL_WRITE, offset, length)
		if (!write_as(qp, kind, &piece.access, (const uint8_t *)from + piece.done, mode))
			return false;
	return true;
}

bool gate_update(struct qp *qp, const struct access *access, word_update *update,
		 const struct packet *packet, uint64_t *old)
{
	return far_target(qp, access) ? far_update(qp, access, update, packet)
				      : late_stores_update(qp, access, update, packet, old);
}
