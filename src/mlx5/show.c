/* mlx5dv_init_obj(): shows the program an object's rings and numbers, and makes them at first. */
#include <stdlib.h>

#include "mlx5/front.h"
#include "mlx5/mixing.h"
#include "mlx5/receives.h"
#include "mlx5/ring_cq.h"
#include "mlx5/ring_qp.h"
#include "mlx5/vector.h"
#include "objects/providers/provider.h"

#define CALL "mlx5dv_init_obj"
#define SHOWN_TYPES                                                                       \
	(MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ | MLX5DV_OBJ_DM | MLX5DV_OBJ_AH | \
	 MLX5DV_OBJ_PD)

struct shown_ah {
	struct addition addition;
	struct mlx5_wqe_av vector;
};

/* Two threads may ask for one object at once. It is a batch's lock, since rings start a thread. */
static struct lock making;

/* Runs `start`, unless the object has its addition. Returns 0 or an errno. */
static int provide(struct ibv_context *context, struct object *object, int (*start)(void *handle))
{
	int err = direct_check(CALL, context);

	if (err || load_acquire(&object->addition))
		return err;
	batch_lock(&making);
	err = object->addition ? 0 : start(object_handle(object));
	batch_unlock(&making);
	return err;
}

/* Each request has room for the largest, and the ring has a power of two blocks. */
static uint32_t ring_blocks(struct ibv_qp *ibv)
{
	const struct qp_object *qp = to_qp(ibv);
	struct qp_plan plan = { .kind = qp->kind,
				.cap = qp->cap,
				.lists_ops = ibv_qp_to_qp_ex(ibv),
				.send_ops_flags = batch_of(qp)->send_ops_flags };
	uint32_t each = (uint32_t)device_limit(LIMIT_QP_WR) / MAX(provider()->most_sends(&plan), 1);

	return qp->cap.max_send_wr ? round_up_pow2(qp->cap.max_send_wr * MAX(each, 1)) : 0;
}

static int start_qp(void *handle)
{
	struct ibv_qp *ibv = handle;
	struct qp_object *qp = to_qp(ibv);

	if (kind_has_frames(qp->kind) || qp_kinds[qp->kind].service == SERVICE_XRC ||
	    qp->max_tso_header || (qp->srq && qp->srq->type != IBV_SRQT_BASIC))
		return refuse(
			EOPNOTSUPP,
			"QP %#x: " CALL
			" refused: only RC, UC, UD and DC QPs have rings, and none with TSO or tag matching",
			ibv->qp_num);

	struct ring_qp plan = { .send_cq = to_cq(ibv->send_cq),
				.blocks = ring_blocks(ibv),
				.receive_count = qp->srq ? 0 : qp->engine.rq.depth };

	if (plan.receive_count)
		plan.receive_stride = round_up_pow2(qp->cap.max_recv_sge) * SEGMENT_BYTES;
	mixing_start(ibv);
	return ring_qp_start(qp, &plan);
}

static int show_qp(struct ibv_qp *ibv, struct mlx5dv_qp *out)
{
	int err = provide(ibv->context, &to_qp(ibv)->object, start_qp);

	if (err)
		return err;

	const struct ring_qp *ring = ring_of_qp(to_qp(ibv));

	out->dbrec = (void *)ring->record.address;
	out->sq.buf = ring->sends.address;
	out->sq.wqe_cnt = ring->blocks;
	out->sq.stride = BLOCK_BYTES;
	out->rq.buf = ring->receives.address;
	out->rq.wqe_cnt = ring->receive_count;
	out->rq.stride = ring->receive_stride;
	out->bf.reg = ring_qp_register(ring);
	out->bf.size = REGISTER_BYTES;
	out->comp_mask = 0;
	return 0;
}

static int start_cq(void *handle)
{
	return ring_cq_start(to_cq(handle), ((struct verbs_cq *)handle)->wide_entries ? 128 : 64);
}

static int show_cq(struct ibv_cq *ibv, struct mlx5dv_cq *out)
{
	struct cq_object *cq = &container_of(ibv, struct verbs_cq, ibv)->own;
	int err = provide(ibv->context, &cq->object, start_cq);

	if (err)
		return err;

	const struct ring_cq *ring = ring_of_cq(cq);

	*out = (struct mlx5dv_cq){ .buf = ring->entries.address,
				   .dbrec = (void *)ring->record.address,
				   .cqe_cnt = ring->count,
				   .cqe_size = ring->entry_bytes,
				   .cq_uar = ring_cq_register(ring),
				   .cqn = ring->number };
	return 0;
}

static int start_srq(void *handle)
{
	struct srq_object *srq = &((struct verbs_srq *)handle)->own;

	return srq->type == IBV_SRQT_BASIC
		       ? ring_srq_start(srq, NULL)
		       : refuse(EOPNOTSUPP, CALL " refused: only a basic SRQ has a ring");
}

static int show_srq(struct ibv_srq *ibv, struct mlx5dv_srq *out)
{
	struct srq_object *srq = &container_of(ibv, struct verbs_srq, ibv)->own;
	int err = provide(ibv->context, &srq->object, start_srq);

	if (err)
		return err;

	const struct ring_srq *ring = ring_of_srq(srq);

	out->buf = ring->entries.address;
	out->dbrec = (void *)ring->record.address;
	out->stride = ring->stride;
	out->head = 0;
	out->tail = ring->count - 1;
	out->comp_mask &= MLX5DV_SRQ_MASK_SRQN;
	if (out->comp_mask)
		out->srqn = direct_number(&srq->object);
	return 0;
}

static int stop_ah(struct object *object)
{
	free(container_of(object->addition, struct shown_ah, addition));
	object->addition = NULL;
	return object->stop(object);
}

static int start_ah(void *handle)
{
	struct ah *ah = &((struct verbs_ah *)handle)->own;
	struct shown_ah *shown = calloc(1, sizeof(*shown));

	if (!shown)
		return ENOMEM;
	shown->addition.stop = stop_ah;
	vector_from_ah(&shown->vector, ah);
	store_release(&ah->object.addition, &shown->addition);
	return 0;
}

static int show_ah(struct ibv_ah *ibv, struct mlx5dv_ah *out)
{
	struct ah *ah = &container_of(ibv, struct verbs_ah, ibv)->own;
	int err = provide(ibv->context, &ah->object, start_ah);

	if (!err)
		*out = (struct mlx5dv_ah){
			.av = &container_of(ah->object.addition, struct shown_ah, addition)->vector
		};
	return err;
}

static int show_dm(struct ibv_dm *ibv, struct mlx5dv_dm *out)
{
	const struct dm *dm = &container_of(ibv, struct verbs_dm, ibv)->own;
	int err = direct_check(CALL, ibv->context);

	if (err)
		return err;
	out->buf = dm->memory;
	out->length = dm->length;
	out->comp_mask = 0;
	return 0;
}

static int show_pd(struct ibv_pd *ibv, struct mlx5dv_pd *out)
{
	const struct pd *pd = &container_of(ibv, struct verbs_pd, ibv)->own;
	int err = direct_check(CALL, ibv->context);

	if (!err)
		*out = (struct mlx5dv_pd){ .pdn = direct_number(&pd->protection->object) };
	return err;
}

EXPORT int mlx5dv_init_obj(struct mlx5dv_obj *obj, uint64_t obj_type)
{
	int err = 0;

	if (obj_type & ~(uint64_t)SHOWN_TYPES)
		err = refuse(EOPNOTSUPP, CALL " refused: types %#llx are not supported",
			     (unsigned long long)(obj_type & ~(uint64_t)SHOWN_TYPES));
	/* The CQ's new sink is in place before the doorbell thread hears of the QP. */
	if (!err && obj_type & MLX5DV_OBJ_CQ)
		err = show_cq(obj->cq.in, obj->cq.out);
	if (!err && obj_type & MLX5DV_OBJ_QP)
		err = show_qp(obj->qp.in, obj->qp.out);
	if (!err && obj_type & MLX5DV_OBJ_SRQ)
		err = show_srq(obj->srq.in, obj->srq.out);
	if (!err && obj_type & MLX5DV_OBJ_DM)
		err = show_dm(obj->dm.in, obj->dm.out);
	if (!err && obj_type & MLX5DV_OBJ_AH)
		err = show_ah(obj->ah.in, obj->ah.out);
	if (!err && obj_type & MLX5DV_OBJ_PD)
		err = show_pd(obj->pd.in, obj->pd.out);
	return verb_result(err);
}
