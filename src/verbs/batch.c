/* ibv_wr_*(): builds WQEs past the queue's head, and publishes all of them or none. */
#include "verbs/batch.h"

#include <infiniband/urnicdv.h>

#include "verbs/ops.h"
#include "verbs/send.h"

#define of_ex(handle) to_qp(&(handle)->qp_base)
#define MIN_PAGE_SIZE 512

static void note(struct qp_object *qp, int err)
{
	if (unlikely(err) && !batch_of(qp)->err) {
		batch_of(qp)->err = err;
		batch_of(qp)->wqe = NULL;
	}
}

static void finish_request(struct qp_object *qp)
{
	struct batch *batch = batch_of(qp);

	if (batch->wqe && unlikely(batch->needs_data || batch->needs_address))
		note(qp, deny_send(qp, EINVAL, "%s was given no %s", send_ops[batch->wqe->op].name,
				   batch->needs_data ? "data" : "address"));
}

/* Returns NULL once the batch has failed. */
static struct send_wqe *begin(struct ibv_qp_ex *ex, enum wqe_op op)
{
	struct qp_object *qp = of_ex(ex);
	struct batch *batch = batch_of(qp);

	finish_request(qp);
	if (unlikely(send_ops[op].ex_flag & ~batch->send_ops_flags))
		note(qp,
		     deny_send(qp, EOPNOTSUPP, "the QP was created without %s in send_ops_flags",
			       send_ops[op].name));
	if (batch->err)
		return NULL;
	note(qp, send_begin(qp, batch->count++, op, ex->wr_id, ex->wr_flags, &batch->wqe));
	batch->needs_data = op < WQE_ATOMIC_WRITE || op == WQE_TSO;
	batch->needs_address =
		qp->kind == QP_UD || (kind_only_sends(qp->kind) && batch->needs_data);
	return batch->wqe;
}

static void begin_with(struct ibv_qp_ex *ex, enum wqe_op op, uint32_t imm, uint32_t rkey,
		       uint64_t va)
{
	struct send_wqe *wqe = begin(ex, op);

	if (wqe) {
		wqe->imm = imm;
		send_set_remote(wqe, rkey, va);
	}
}

static struct send_wqe *begin_atomic(struct ibv_qp_ex *ex, enum wqe_op op, uint32_t rkey,
				     uint64_t va, uint64_t swap_add, uint64_t compare)
{
	struct send_wqe *wqe = begin(ex, op);

	if (wqe)
		send_set_atomic(wqe, rkey, va, swap_add, compare);
	return wqe;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	begin_with(ex, WQE_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm)
{
	begin_with(ex, WQE_SEND_IMM, be32toh(imm), 0, 0);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	begin_with(ex, WQE_SEND_INV, key, 0, 0);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	begin_with(ex, WQE_INVALIDATE, key, 0, 0);
}

static void wr_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va)
{
	begin_with(ex, WQE_WRITE, 0, rkey, va);
}

static void wr_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, __be32 imm)
{
	begin_with(ex, WQE_WRITE_IMM, be32toh(imm), rkey, va);
}

static void wr_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va)
{
	begin_with(ex, WQE_READ, 0, rkey, va);
}

static void wr_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, uint64_t compare,
			    uint64_t swap)
{
	begin_atomic(ex, WQE_COMPARE_SWAP, rkey, va, swap, compare);
}

static void wr_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, uint64_t add)
{
	begin_atomic(ex, WQE_FETCH_ADD, rkey, va, add, 0);
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, const void *value)
{
	uint64_t word;

	memcpy(&word, value, sizeof(word));
	struct send_wqe *wqe = begin_atomic(ex, WQE_ATOMIC_WRITE, rkey, va, word, 0);
	if (wqe)
		wqe->length = sizeof(word);
}

/* The `type` has the FETH's bits, and the `level` is 0 for the range or 1 for its whole region. */
static void wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, size_t length, uint8_t type,
		     uint8_t level)
{
	if (!type || type & ~FETH_PLACEMENTS || level > 1 || (!level && length > UINT32_MAX))
		note(of_ex(ex),
		     deny_send(of_ex(ex), EINVAL,
			       "FLUSH has no type %u or level %u, or the range exceeds 4 GiB", type,
			       level));

	struct send_wqe *wqe = begin_atomic(ex, WQE_FLUSH, rkey, va, length, 0);

	if (wqe)
		wqe->imm = type | (level ? FETH_WHOLE_REGION : 0);
}

static void set_masks(struct send_wqe *wqe, uint64_t swap_mask, uint64_t compare_mask)
{
	if (wqe) {
		wqe->flags |= WQE_MASKED;
		wqe->remote.swap_mask = swap_mask;
		wqe->remote.compare_mask = compare_mask;
	}
}

EXPORT void urnicdv_wr_masked_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
				      uint64_t compare, uint64_t compare_mask, uint64_t swap,
				      uint64_t swap_mask)
{
	set_masks(begin_atomic(ex, WQE_COMPARE_SWAP, rkey, remote_addr, swap, compare), swap_mask,
		  compare_mask);
}

EXPORT void urnicdv_wr_masked_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
					uint64_t add, uint64_t boundaries)
{
	set_masks(begin_atomic(ex, WQE_FETCH_ADD, rkey, remote_addr, add, 0), boundaries, 0);
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct send_wqe *wqe = begin(ex, WQE_BIND);

	if (wqe)
		note(of_ex(ex), send_set_bind(of_ex(ex), wqe, mw, IBV_MW_TYPE_2, rkey, info));
}

static int check_fast_reg(const struct qp_object *qp, struct ibv_mr *mr,
			  const struct urnicdv_fast_reg *reg)
{
	uint64_t room = (uint64_t)reg->page_count * reg->page_size;

	if (to_mr(mr)->region.kind != REGION_FAST || (reg->key ^ mr->rkey) > KEY_TAG_MASK)
		return deny_send(qp, EINVAL,
				 "key %#x is not of a region from urnicdv_alloc_fast_mr()",
				 reg->key);
	if (reg->page_size < MIN_PAGE_SIZE || reg->page_size & (reg->page_size - 1) ||
	    reg->page_count > to_mr(mr)->region.max_pages)
		return deny_send(qp, EINVAL, "the region cannot take %u pages of %u bytes",
				 reg->page_count, reg->page_size);
	if (!reg->length || reg->length > room || reg->iova % reg->page_size > room - reg->length ||
	    reg->iova + (reg->length - 1) < reg->iova)
		return deny_send(qp, EINVAL, "the registration's length does not fit its pages");
	if (reg->access & (IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND |
			   IBV_ACCESS_HUGETLB | FLUSH_RIGHTS))
		return deny_send(qp, EINVAL,
				 "a fast registration takes only local and remote rights");
	return mr_check_access(reg->access);
}

EXPORT void urnicdv_wr_reg_mr(struct ibv_qp_ex *ex, struct ibv_mr *mr,
			      const struct urnicdv_fast_reg *reg)
{
	note(of_ex(ex), check_fast_reg(of_ex(ex), mr, reg));

	struct send_wqe *wqe = begin(ex, WQE_REGISTER);
	if (wqe)
		wqe->bind =
			(struct wqe_bind){ .key = reg->key,
					   .access = reg->access,
					   .page_count = reg->page_count,
					   .iova = reg->iova,
					   .length = reg->length,
					   .pages = reg->pages,
					   .page_shift = (uint8_t)__builtin_ctz(reg->page_size) };
}

/* Takes up one of the current request's needs. Returns NULL if it has no such need. */
static struct send_wqe *supply(struct qp_object *qp, bool *need)
{
	if (unlikely(!batch_of(qp)->wqe || !*need) && !batch_of(qp)->err)
		note(qp, deny_send(qp, EINVAL,
				   "an ibv_wr_set_*() call follows no request that needs it"));
	*need = false;
	return batch_of(qp)->wqe;
}

void batch_note(struct qp_object *qp, int err)
{
	note(qp, err);
}

struct send_wqe *batch_begin(struct qp_object *qp, enum wqe_op op)
{
	return begin(&container_of(qp, struct verbs_qp, own)->ex, op);
}

struct send_wqe *batch_supply(struct qp_object *qp, bool *need)
{
	return supply(qp, need);
}

/* ibv_wr_post(3) gives a FLUSH a data setter, though it has no data. Programs do either. */
static bool is_flush(const struct qp_object *qp)
{
	return unlikely(batch_of(qp)->wqe && batch_of(qp)->wqe->op == WQE_FLUSH);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct qp_object *qp = of_ex(ex);
	struct send_wqe *wqe = is_flush(qp) ? NULL : supply(qp, &batch_of(qp)->needs_data);

	if (wqe)
		note(qp, send_set_list(qp, wqe, list, count));
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){ addr, length, lkey });
}

static void wr_set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
	struct qp_object *qp = of_ex(ex);

	supply(qp, &batch_of(qp)->needs_data);
	for (size_t i = 0; i < count && batch_of(qp)->wqe; i++)
		note(qp, send_add_inline(qp, batch_of(qp)->wqe, list[i].addr, list[i].length));
}

static void wr_set_inline(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_set_inline_list(ex, 1, &(struct ibv_data_buf){ addr, length });
}

static COLD void wr_set_inline_list_watched(struct ibv_qp_ex *ex, size_t count,
					    const struct ibv_data_buf *list)
{
	for (size_t i = 0; i < count && batch_of(of_ex(ex))->wqe; i++)
		watch_inline((uintptr_t)list[i].addr, list[i].length);
	wr_set_inline_list(ex, count, list);
}

static COLD void wr_set_inline_watched(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_set_inline_list_watched(ex, 1, &(struct ibv_data_buf){ addr, length });
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct qp_object *qp = of_ex(ex);
	struct send_wqe *wqe = supply(qp, &batch_of(qp)->needs_address);

	if (wqe && qp->kind != QP_UD)
		note(qp, deny_send(qp, EINVAL, "only a UD QP's requests have an address handle"));
	else if (wqe)
		note(qp, send_set_datagram(qp, wqe, ah, qpn, qkey));
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_size, uint16_t mss)
{
	struct send_wqe *wqe = begin(ex, WQE_TSO);

	if (wqe)
		note(of_ex(ex), send_set_tso(of_ex(ex), wqe, header, header_size, mss));
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	struct qp_object *qp = of_ex(ex);

	if (qp->kind != QP_XRC_SEND)
		note(qp, deny_send(qp, EINVAL, "only an XRC QP's requests name an SRQ"));
	if (batch_of(qp)->wqe && !wqe_is_local(batch_of(qp)->wqe) &&
	    supply(qp, &batch_of(qp)->needs_address))
		batch_of(qp)->wqe->remote.srq = srqn & QPN_MASK;
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp_object *qp = of_ex(ex);

	if (qp->locks_batches)
		batch_lock(&batch_of(qp)->lock);
	batch_of(qp)->count = 0;
	batch_of(qp)->err = 0;
	batch_of(qp)->wqe = NULL;
}

static void wr_start_warily(struct ibv_qp_ex *ex)
{
	struct qp_object *qp = of_ex(ex);
	int err = send_check_no_batch(qp, "ibv_wr_start") ?: send_check_caller(qp);

	if (batch_is_open_here(&batch_of(qp)->lock))
		batch_unlock(&batch_of(qp)->lock);
	wr_start(ex);
	note(qp, err);
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct qp_object *qp = of_ex(ex);

	if (qp->locks_batches)
		batch_unlock(&batch_of(qp)->lock);
}

static inline int complete_batch(struct ibv_qp_ex *ex, const struct place *place)
{
	struct qp_object *qp = of_ex(ex);

	finish_request(qp);
	if (reentered()) {
		wr_abort(ex);
		return EDEADLK;
	}
	lane_begin_post(qp->lane);

	int err = batch_of(qp)->err ?: send_check_state(qp);

	if (!err)
		qp->engine.sq.head += batch_of(qp)->count;
	send_end(qp, !err, place);
	wr_abort(ex);
	return post_result(POST_BATCH, err);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	return complete_batch(ex, NULL);
}

static COLD int wr_complete_watched(struct ibv_qp_ex *ex)
{
	struct place place = PLACE_OF_CALLER();

	return complete_batch(ex, &place);
}

NOINLINE void batch_set_qp_ops(struct verbs_qp *whole)
{
	struct ibv_qp_ex *qp = &whole->ex;
	/* Later headers have wr_flush just after this member. */
	size_t flush_at =
		offsetof(struct verbs_qp, ex.wr_atomic_write) + sizeof(qp->wr_atomic_write);
	__typeof__(&wr_flush) flush = wr_flush;

	memcpy((char *)whole + flush_at, &flush, sizeof(flush));
	qp->wr_atomic_cmp_swp = wr_compare_swap;
	qp->wr_atomic_fetch_add = wr_fetch_add;
	qp->wr_atomic_write = wr_atomic_write;
	qp->wr_bind_mw = wr_bind_mw;
	qp->wr_local_inv = wr_local_inv;
	qp->wr_rdma_read = wr_read;
	qp->wr_rdma_write = wr_write;
	qp->wr_rdma_write_imm = wr_write_imm;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_send_inv = wr_send_inv;
	qp->wr_send_tso = wr_send_tso;
	qp->wr_set_ud_addr = wr_set_ud_addr;
	qp->wr_set_xrc_srqn = wr_set_xrc_srqn;
	qp->wr_set_inline_data = watching ? wr_set_inline_watched : wr_set_inline;
	qp->wr_set_inline_data_list = watching ? wr_set_inline_list_watched : wr_set_inline_list;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_sge_list = wr_set_sge_list;
	qp->wr_start = wary() ? wr_start_warily : wr_start;
	qp->wr_complete = watching ? wr_complete_watched : wr_complete;
	qp->wr_abort = wr_abort;
}
