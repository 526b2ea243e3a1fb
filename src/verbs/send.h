/* The builders of send WQEs, which ibv_post_send() and ibv_wr_*() share. Each returns 0, an
 * errno or an enum refusal. */
#pragma once

#include "check/watch/watch.h"
#include "objects/providers/provider.h"
#include "verbs/handles.h"

struct send_op {
	const char *name;
	uint64_t ex_flag; /* its bit in send_ops_flags */
};

extern const struct send_op send_ops[WQE_OPS];

#define deny_send(qp, err, format, ...) \
	refuse(err, "QP %#x: post_send refused: " format, (qp)->object.number, ##__VA_ARGS__)

/* The rare cases of the builders below. */
int send_refuse_op(const struct qp_object *qp, enum wqe_op op);
int send_check_list(const struct qp_object *qp, const struct send_wqe *wqe, size_t count);
int send_check_inline(const struct qp_object *qp, size_t length);
/* For ibv_post_send(): IBV_SEND_INLINE on a request that brings data back. */
int send_check_inline_fetch(const struct qp_object *qp, const struct send_wqe *wqe);
/* For a provider that `checks_atomics_at_post`. */
int send_check_atomic(const struct qp_object *qp, const struct send_wqe *wqe);
/* Returns the status with which such a request completes. */
enum ibv_wc_status send_refuse_length(const struct qp_object *qp, const struct send_wqe *wqe,
				      uint64_t length);

/* These two are for --strict and --check. A card's provider would wait for its own lock. */
int send_check_no_batch(struct qp_object *qp, const char *verb);
int send_check_caller(const struct qp_object *qp);

/* Whether the QP takes sends at all. */
static inline int send_check_state(const struct qp_object *qp)
{
	if (unlikely(lane_is_dead(qp->lane)))
		return deny_send(qp, EIO,
				 "the device has failed, or the QP is the parent process's");
	if (unlikely(load_relaxed(&qp->engine.state) < IBV_QPS_RTS))
		return deny_send(qp, REFUSED_STATE, "the QP has not reached RTS");
	return injected_failure(TARGET_POST_SEND);
}

/* Ends what lane_begin_post() began. If anything was `posted`, the engine gets it. `place` is NULL
 * unless `watching`. */
static inline void send_end(struct qp_object *qp, bool posted, const struct place *place)
{
	if (place && posted)
		watch_sends(qp, place);
	lane_end_post_send(qp->lane, &qp->engine, posted);
}

/* Starts the WQE that lies `ahead` of the queue's head. */
static inline int send_begin(struct qp_object *qp, uint32_t ahead, enum wqe_op op, uint64_t wr_id,
			     unsigned int flags, struct send_wqe **result)
{
	struct work_queue *sq = &qp->engine.sq;
	struct send_wqe *wqe = *result = wq_reserve(sq, sq->head + ahead);

	if (unlikely(!(qp->ops >> op & 1)))
		return send_refuse_op(qp, op);
	if (unlikely(!wqe))
		return deny_send(
			qp, REFUSED_FULL,
			"the queue's %u entries are in use until a signalled request's completion is polled",
			wq_capacity(sq));
	wqe->wr_id = wr_id;
	wqe->op = op;
	/* A card ignores flags that it does not know, or that the QP's type has no use for. */
	wqe->flags = (uint8_t)(flags & qp->send_flags) | qp->always_flags;
	wqe->num_sge = 0;
	wqe->status = IBV_WC_SUCCESS;
	wqe->length = 0;
	wqe->imm = 0;
	return 0;
}

static inline int send_set_list(const struct qp_object *qp, struct send_wqe *wqe,
				const struct ibv_sge *list, size_t count)
{
	uint64_t length = 0;

	if (unlikely(count > qp->max_read_sge) && send_check_list(qp, wqe, count))
		return REFUSED_SGES;
	for (size_t i = 0; i < count; i++) {
		wqe->sge[i] = list[i];
		length += list[i].length;
	}
	wqe->num_sge = (uint8_t)count;
	wqe->length = (uint32_t)length;
	/* An atomic uses the first 8 bytes of its list. */
	if (unlikely(wqe_is_atomic(wqe)))
		wqe->length = (uint32_t)(length = MIN(length, sizeof(uint64_t)));
	/* A card finds these out only when it runs the request. */
	if (unlikely(length > qp->max_message ||
		     (wqe_is_atomic(wqe) && length != sizeof(uint64_t))))
		wqe->status = send_refuse_length(qp, wqe, length);
	return 0;
}

/* Appends to the WQE's inline data. */
static inline int send_add_inline(const struct qp_object *qp, struct send_wqe *wqe,
				  const void *data, size_t length)
{
	if (unlikely(wqe->op > WQE_WRITE_IMM))
		return deny_send(qp, EINVAL, "%s cannot be inline", send_ops[wqe->op].name);
	if (unlikely(length > qp->max_inline || length + wqe->length > qp->max_inline) &&
	    send_check_inline(qp, MIN(length, UINT32_MAX) + wqe->length))
		return REFUSED_INLINE;
	if (length)
		memcpy((char *)wqe->sge + wqe->length, data, length);
	wqe->length += (uint32_t)length;
	wqe->flags |= WQE_INLINE;
	return 0;
}

static inline void send_set_remote(struct send_wqe *wqe, uint32_t rkey, uint64_t va)
{
	wqe->remote.rkey = rkey;
	wqe->remote.va = va;
}

static inline void send_set_atomic(struct send_wqe *wqe, uint32_t rkey, uint64_t va,
				   uint64_t swap_add, uint64_t compare)
{
	send_set_remote(wqe, rkey, va);
	wqe->remote.swap_add = swap_add;
	wqe->remote.compare = compare;
}

int send_set_datagram(const struct qp_object *qp, struct send_wqe *wqe, struct ibv_ah *ah,
		      uint32_t qpn, uint32_t qkey);

int send_set_tso(const struct qp_object *qp, struct send_wqe *wqe, const void *header,
		 uint16_t size, uint16_t mss);

/* `type` is the kind of window that this way of binding is for. */
int send_set_bind(const struct qp_object *qp, struct send_wqe *wqe, const struct ibv_mw *mw,
		  enum ibv_mw_type type, uint32_t rkey, const struct ibv_mw_bind_info *info);
