/* Posting chains of requests. */
#include "check/timing.h"
#include "engine/engine.h"
#include "verbs/ops.h"
#include "verbs/recv.h"
#include "verbs/send.h"

/* Each entry is its op plus 1, so that a gap reads as "none". */
static const uint8_t wqe_ops[] = {
	[IBV_WR_RDMA_WRITE] = 1 + WQE_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = 1 + WQE_WRITE_IMM,
	[IBV_WR_SEND] = 1 + WQE_SEND,
	[IBV_WR_SEND_WITH_IMM] = 1 + WQE_SEND_IMM,
	[IBV_WR_RDMA_READ] = 1 + WQE_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = 1 + WQE_COMPARE_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = 1 + WQE_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = 1 + WQE_INVALIDATE,
	[IBV_WR_BIND_MW] = 1 + WQE_BIND,
	[IBV_WR_SEND_WITH_INV] = 1 + WQE_SEND_INV,
	[IBV_WR_TSO] = 1 + WQE_TSO,
};

static inline int set_data(const struct qp_object *qp, struct send_wqe *wqe,
			   const struct ibv_send_wr *wr)
{
	int err = 0;

	/* The usual list gets a copy of the builder that has no loop. */
	if (likely(!(wr->send_flags & IBV_SEND_INLINE) && wr->num_sge == 1 && qp->max_read_sge))
		return send_set_list(qp, wqe, wr->sg_list, 1);
	if (!(wr->send_flags & IBV_SEND_INLINE) || !wr->num_sge ||
	    (uint32_t)wr->num_sge > qp->engine.sq.max_sge)
		return send_set_list(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
	if (wqe_awaits_response(wqe))
		return send_check_inline_fetch(qp, wqe)
			       ?: send_set_list(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
	for (int i = 0; i < wr->num_sge && !err; i++)
		err = send_add_inline(qp, wqe, (const void *)(uintptr_t)wr->sg_list[i].addr,
				      wr->sg_list[i].length);
	return err;
}

static inline int fill_send(const struct qp_object *qp, struct send_wqe *wqe,
			    const struct ibv_send_wr *wr, enum ibv_mw_type binds)
{
	wqe->imm = wqe->op == WQE_SEND_INV || wqe->op == WQE_INVALIDATE ? wr->invalidate_rkey
									: be32toh(wr->imm_data);
	if (likely(qp->kind == QP_RC && wqe->op <= WQE_READ)) {
		send_set_remote(wqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		return set_data(qp, wqe, wr);
	}
	if (unlikely(wqe_is_local(wqe)))
		return wqe->op == WQE_BIND ? send_set_bind(qp, wqe, wr->bind_mw.mw, binds,
							   wr->bind_mw.rkey, &wr->bind_mw.bind_info)
					   : 0;
	if (unlikely(wqe->op == WQE_TSO) &&
	    send_set_tso(qp, wqe, wr->tso.hdr, wr->tso.hdr_sz, wr->tso.mss))
		return EINVAL;
	if (qp->kind == QP_UD)
		return send_set_datagram(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					 wr->wr.ud.remote_qkey)
			       ?: set_data(qp, wqe, wr);
	if (unlikely(wqe->op == WQE_TSO))
		return set_data(qp, wqe, wr);
	if (unlikely(qp->kind == QP_XRC_SEND))
		wqe->remote.srq = wr->qp_type.xrc.remote_srqn & QPN_MASK;
	if (wqe->op == WQE_COMPARE_SWAP)
		send_set_atomic(wqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				wr->wr.atomic.swap, wr->wr.atomic.compare_add);
	else if (wqe->op == WQE_FETCH_ADD)
		send_set_atomic(wqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				wr->wr.atomic.compare_add, 0);
	else
		send_set_remote(wqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	return set_data(qp, wqe, wr);
}

static inline int post_op(struct qp_object *qp, const struct ibv_send_wr *wr, enum wqe_op op,
			  enum ibv_mw_type binds)
{
	struct send_wqe *wqe;
	int err = send_begin(qp, 0, op, wr->wr_id, wr->send_flags, &wqe)
			  ?: fill_send(qp, wqe, wr, binds);

	if (!err && (op == WQE_COMPARE_SWAP || op == WQE_FETCH_ADD) && unlikely(qp->checks_atomics))
		err = send_check_atomic(qp, wqe);
	if (likely(!err))
		qp->engine.sq.head++;
	return err;
}

static inline int post_one(struct qp_object *qp, const struct ibv_send_wr *wr,
			   enum ibv_mw_type binds)
{
	/* The two usual requests get copies of the builders that are compiled for them alone. */
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		return post_op(qp, wr, WQE_WRITE, binds);
	if (likely(wr->opcode == IBV_WR_SEND))
		return post_op(qp, wr, WQE_SEND, binds);
	if (unlikely(wr->opcode >= ARRAY_SIZE(wqe_ops)))
		return deny_send(qp, REFUSED_OPCODE, "opcode %d is not supported here", wr->opcode);
	return post_op(qp, wr, wqe_ops[wr->opcode] - 1, binds);
}

/* A program that goes round many QPs finds none of them in the cache. The lane's lock is held. */
static inline void prefetch_next(const struct qp_object *qp)
{
	const struct qp *next = engine_next_poster(&qp->engine);

	if (likely(!next))
		return;
	prefetch_range(wq_at(&qp->engine.sq, qp->engine.sq.head),
		       sizeof(struct send_wqe) + sizeof(struct ibv_sge));
	/* Its number may have passed to another front end's QP. Then this only warms a wrong line.
	 */
	__builtin_prefetch(&container_of(next, struct verbs_qp, own.engine)->ibv);
	__builtin_prefetch(&container_of(next, struct qp_object, engine)->lane);
	qp_prefetch_requester(next);
}

/* Why a post cannot even begin. */
static COLD int refuse_post(const struct qp_object *qp, enum post_verb verb)
{
	if (reentered())
		return EDEADLK;
	/* A closed context's lanes are freed. */
	if (qp->object.context->closing || lane_is_dead(qp->lane))
		return refuse(
			EIO,
			"QP %#x: post refused: the device has failed, or the QP is the parent process's",
			qp->object.number);
	return refuse(provider_errno(verb, REFUSED_STATE),
		      "QP %#x: post refused: an XRC receive QP has no queues", qp->object.number);
}

static inline int post_chain(struct qp_object *qp, struct ibv_send_wr *wr,
			     struct ibv_send_wr **bad_wr, enum ibv_mw_type binds,
			     const struct place *place)
{
	struct ibv_send_wr *first = wr;

	if (reentered() || unlikely(!qp_has_queues(qp))) {
		*bad_wr = wr;
		return refuse_post(qp, POST_SEND);
	}
	if (qp->locks_batches)
		batch_lock(&batch_of(qp)->lock);
	lane_begin_post(qp->lane);

	int err = send_check_state(qp);

	if (likely(!err))
		prefetch_next(qp);
	while (wr && !err && !(err = post_one(qp, wr, binds)))
		wr = wr->next;
	send_end(qp, wr != first, place);
	if (qp->locks_batches)
		batch_unlock(&batch_of(qp)->lock);

	if (unlikely(err))
		*bad_wr = wr;
	return post_result(POST_SEND, err);
}

static FLATTEN int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return post_chain(to_qp(qp), wr, bad_wr, IBV_MW_TYPE_2, NULL);
}

/* No more requests or entries are looked at than the queue could take. */
static void watch_inline_data(const struct work_queue *sq, const struct ibv_send_wr *wr)
{
	for (uint32_t seen = 0; wr && seen < sq->depth; wr = wr->next, seen++) {
		if (!(wr->send_flags & IBV_SEND_INLINE) || (uint32_t)wr->num_sge > sq->max_sge ||
		    wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_BIND_MW)
			continue;
		for (int i = 0; i < wr->num_sge; i++)
			watch_inline(wr->sg_list[i].addr, wr->sg_list[i].length);
	}
}

/* Serves --strict, --check and the watch. */
static NOINLINE int post_send_warily(struct ibv_qp *ibv, struct ibv_send_wr *wr,
				     struct ibv_send_wr **bad_wr)
{
	struct qp_object *qp = to_qp(ibv);
	struct place place = watching ? PLACE_OF_CALLER() : (struct place){ { NULL } };
	int err = wary() ? send_check_no_batch(qp, "ibv_post_send") ?: send_check_caller(qp) : 0;

	if (err) {
		*bad_wr = wr;
		return err;
	}
	if (watching && qp_has_queues(qp))
		watch_inline_data(&qp->engine.sq, wr);
	return post_chain(qp, wr, bad_wr, IBV_MW_TYPE_2, watching ? &place : NULL);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad_wr, wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { .mw = mw,
			     .rkey = ibv_inc_rkey(mw->rkey),
			     .bind_info = bind->bind_info },
	};
	struct place place = { { __builtin_return_address(0) } };
	int err = post_chain(to_qp(qp), &wr, &bad_wr, IBV_MW_TYPE_1, watching ? &place : NULL);

	if (!err)
		mw->rkey = wr.bind_mw.rkey;
	return verb_result(err);
}

static int check_recv_state(const struct qp_object *qp)
{
	if (unlikely(lane_is_dead(qp->lane)))
		return refuse(
			EIO,
			"QP %#x: post_recv refused: the device has failed, or the QP is the parent process's",
			qp->object.number);
	if (unlikely(qp->engine.state == IBV_QPS_RESET || qp->engine.srq))
		return refuse(provider_errno(POST_RECV, REFUSED_STATE),
			      "QP %#x: post_recv refused: the QP %s", qp->object.number,
			      qp->engine.srq ? "uses an SRQ" : "is in RESET");
	return injected_failure(TARGET_POST_RECV);
}

static inline int post_recvs(struct qp_object *qp, struct ibv_recv_wr *wr,
			     struct ibv_recv_wr **bad_wr)
{
	int err = check_recv_state(qp);

	if (likely(!err))
		return post_recv_chain(&qp->engine.rq, wr, bad_wr);
	*bad_wr = wr;
	return err;
}

/* On a card, a message that was sent before this post has already looked for its receive. */
static NOINLINE int post_recvs_warily(struct qp_object *qp, struct ibv_recv_wr *wr,
				      struct ibv_recv_wr **bad_wr, const struct place *place)
{
	if (strict)
		lane_take_arrivals(qp->lane);

	uint32_t first = qp->engine.rq.head;
	bool was_empty = wq_empty(&qp->engine.rq);
	int err = post_recvs(qp, wr, bad_wr);

	watch_receives(qp->recv_watch, &qp->engine.rq, place);
	if (!err && was_empty && checking && !strict)
		check_recv_in_time(qp, first);
	return err;
}

/* `place` is NULL unless `watching`, or with --strict. */
static inline int post_recv_from(struct qp_object *qp, struct ibv_recv_wr *wr,
				 struct ibv_recv_wr **bad_wr, const struct place *place)
{
	if (reentered() || unlikely(!qp_has_queues(qp))) {
		*bad_wr = wr;
		return refuse_post(qp, POST_RECV);
	}
	lane_begin_post(qp->lane);

	int err = place ? post_recvs_warily(qp, wr, bad_wr, place) : post_recvs(qp, wr, bad_wr);
	lane_end_post_recv(qp->lane, &qp->engine);
	return err;
}

static FLATTEN int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post_recv_from(to_qp(qp), wr, bad_wr, NULL);
}

static COLD int post_recv_watched(struct ibv_qp *qp, struct ibv_recv_wr *wr,
				  struct ibv_recv_wr **bad_wr)
{
	struct place place = PLACE_OF_CALLER();

	return post_recv_from(to_qp(qp), wr, bad_wr, &place);
}

int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (likely(!watching && !strict))
		return post_recv_from(to_wq(wq), wr, bad_wr, NULL);

	struct place place = PLACE_OF_CALLER();

	return post_recv_from(to_wq(wq), wr, bad_wr, &place);
}

void post_set_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = watching || wary() ? post_send_warily : post_send;
	verbs->context.ops.post_recv = watching || strict ? post_recv_watched : post_recv;
	verbs->context.ops.bind_mw = bind_mw;
}
