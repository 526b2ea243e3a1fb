/* The WQE builders that are not on the hot path. */
#include "verbs/send.h"

#include <inttypes.h>

#include "objects/qp_limits.h"

#define WINDOW_ACCESS                                                                \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_ZERO_BASED)

/* IBV_QP_EX_WITH_FLUSH, which is newer than the headers that we build with. */
#define QP_EX_WITH_FLUSH (1 << 11)

const struct send_op send_ops[WQE_OPS] = {
	[WQE_SEND] = { "SEND", IBV_QP_EX_WITH_SEND },
	[WQE_SEND_IMM] = { "SEND_WITH_IMM", IBV_QP_EX_WITH_SEND_WITH_IMM },
	[WQE_SEND_INV] = { "SEND_WITH_INV", IBV_QP_EX_WITH_SEND_WITH_INV },
	[WQE_WRITE] = { "RDMA_WRITE", IBV_QP_EX_WITH_RDMA_WRITE },
	[WQE_WRITE_IMM] = { "RDMA_WRITE_WITH_IMM", IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM },
	[WQE_READ] = { "RDMA_READ", IBV_QP_EX_WITH_RDMA_READ },
	[WQE_COMPARE_SWAP] = { "ATOMIC_CMP_AND_SWP", IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP },
	[WQE_FETCH_ADD] = { "ATOMIC_FETCH_AND_ADD", IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD },
	[WQE_ATOMIC_WRITE] = { "ATOMIC_WRITE", IBV_QP_EX_WITH_ATOMIC_WRITE },
	[WQE_FLUSH] = { "FLUSH", QP_EX_WITH_FLUSH },
	[WQE_BIND] = { "BIND_MW", IBV_QP_EX_WITH_BIND_MW },
	[WQE_INVALIDATE] = { "LOCAL_INV", IBV_QP_EX_WITH_LOCAL_INV },
	[WQE_REGISTER] = { "fast registration", 0 },
	[WQE_NOP] = { "NOP", 0 },
	[WQE_DUMP] = { "DUMP", 0 },
	[WQE_COPY] = { "local copy", 0 },
	[WQE_LAYOUT] = { "UMR", 0 },
	[WQE_WAIT] = { "WAIT", 0 },
	[WQE_TSO] = { "TSO", IBV_QP_EX_WITH_TSO },
};

COLD int send_refuse_op(const struct qp_object *qp, enum wqe_op op)
{
	if (qp->engine.srq && qp->engine.srq->tags)
		return deny_send(qp, EINVAL, "its send queue belongs to its tag matching SRQ");
	return deny_send(qp, REFUSED_OPCODE, "%s has no %s",
			 lacking_ops() >> op & 1 ? device_limit_source(LIMIT_FLAGS)
						 : "a QP of this type",
			 send_ops[op].name);
}

int send_check_no_batch(struct qp_object *qp, const char *verb)
{
	if (!batch_is_open_here(&batch_of(qp)->lock))
		return 0;
	return misuse(EDEADLK,
		      "%s: %s follows ibv_wr_start without ibv_wr_complete or ibv_wr_abort",
		      OBJECT_TEXT(&qp->object), verb);
}

int send_check_caller(const struct qp_object *qp)
{
	return provider()->rings_by_write
		       ? opener_check(&qp->object.context->opener, "Soft-RoCE's doorbell")
		       : 0;
}

COLD int send_check_list(const struct qp_object *qp, const struct send_wqe *wqe, size_t count)
{
	if (count > qp->engine.sq.max_sge)
		return deny_send(qp, EINVAL, "%d scatter entries exceed the queue's %u", (int)count,
				 qp->engine.sq.max_sge);
	return wqe->op == WQE_READ
		       ? check_limit("post_send", "a READ's num_sge", count, LIMIT_READ_SGE)
		       : 0;
}

COLD int send_check_inline(const struct qp_object *qp, size_t length)
{
	if (strict || length > qp->most_inline)
		return deny_send(qp, EINVAL, "the inline data exceeds max_inline_data, which is %u",
				 qp->max_inline);
	forgiven("QP %#x: %zu inline bytes exceed the max_inline_data of %u", qp->object.number,
		 length, qp->max_inline);
	return 0;
}

COLD int send_check_inline_fetch(const struct qp_object *qp, const struct send_wqe *wqe)
{
	if (provider()->ignores_inline_on_reads)
		return 0;
	return mistake(EINVAL, "QP %#x: %s has IBV_SEND_INLINE, which is only for sends and WRITEs",
		       qp->object.number, send_ops[wqe->op].name);
}

int send_check_atomic(const struct qp_object *qp, const struct send_wqe *wqe)
{
	if (wqe->length == sizeof(uint64_t) && wqe->remote.va % sizeof(uint64_t) == 0)
		return 0;
	return deny_send(qp, EINVAL, "an atomic needs 8 bytes, at an address that is aligned to 8");
}

COLD enum ibv_wc_status send_refuse_length(const struct qp_object *qp, const struct send_wqe *wqe,
					   uint64_t length)
{
	if (wqe_is_atomic(wqe))
		return refuse(IBV_WC_LOC_LEN_ERR, "QP %#x: %s cannot have %" PRIu64 " bytes",
			      qp->object.number, send_ops[wqe->op].name, length);
	return refuse(IBV_WC_LOC_LEN_ERR, "QP %#x: %s cannot have %" PRIu64 " bytes; %s allows %u",
		      qp->object.number, send_ops[wqe->op].name, length,
		      device_limit_source(LIMIT_MESSAGE), qp->max_message);
}

int send_set_datagram(const struct qp_object *qp, struct send_wqe *wqe, struct ibv_ah *ah,
		      uint32_t qpn, uint32_t qkey)
{
	if (unlikely(!ah))
		return deny_send(qp, EINVAL, "a datagram needs an address handle");

	const struct ah *own = to_ah(ah);

	if (wary() && object_check_alive(&own->object, "a send names it"))
		return EINVAL;
	wqe->datagram.route = own->route;
	wqe->datagram.qpn = qpn & QPN_MASK;
	wqe->datagram.qkey = qkey;
	wqe->datagram.static_kbps = own->static_kbps;
	if (wqe->op != WQE_TSO)
		wqe->datagram.header_size = wqe->datagram.mss = 0;
	return 0;
}

int send_set_tso(const struct qp_object *qp, struct send_wqe *wqe, const void *header,
		 uint16_t size, uint16_t mss)
{
	if (!header || !size || size > qp->max_tso_header || !mss)
		return deny_send(
			qp, EINVAL,
			"TSO needs an mss, and a header of at most max_tso_header, which is %u",
			qp->max_tso_header);
	if (qp->kind == QP_UD) {
		memcpy((char *)wqe + qp->engine.sq.stride - size, header, size);
		wqe->datagram.header_size = size;
		wqe->datagram.mss = mss;
		return 0;
	}
	wqe->tso = (struct wqe_tso){ memcpy((char *)wqe->sge + qp->inline_room, header, size), size,
				     mss };
	return 0;
}

int send_set_bind(const struct qp_object *qp, struct send_wqe *wqe, const struct ibv_mw *mw,
		  enum ibv_mw_type type, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != type || (info->length && !info->mr))
		return deny_send(qp, EINVAL, "this bind needs a window of type %d, and a region",
				 type);
	if (context_check_alive(to_context(mw->context)) ||
	    (info->length && context_check_alive(to_context(info->mr->context))))
		return deny_send(qp, EINVAL, "this bind's window or region is destroyed");
	if (provider()->longest_window && info->length > provider()->longest_window)
		return deny_send(qp, EOPNOTSUPP, "a window of %s has at most %" PRIu64 " bytes",
				 settings_get()->model.title, provider()->longest_window);
	wqe->bind = (struct wqe_bind){
		.key = (mw->rkey & ~KEY_TAG_MASK) | (rkey & KEY_TAG_MASK),
		.region_key = info->mr ? info->mr->lkey : 0,
		.access = info->mw_access_flags & WINDOW_ACCESS,
		.iova = info->addr,
		.length = info->length,
		.window_type = (uint8_t)type,
	};
	return 0;
}
