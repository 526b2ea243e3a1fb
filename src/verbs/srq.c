/* Shared receive queues. */
#include "check/watch/watch.h"
#include "verbs/ops.h"
#include "verbs/recv.h"

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	uint32_t mask = init->comp_mask;

	if (mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return refuse_null(EOPNOTSUPP, "create_srq refused: unknown comp_mask");

	struct srq_plan plan = {
		.type = mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC,
		.pd = mask & IBV_SRQ_INIT_ATTR_PD ? to_pd(init->pd) : NULL,
		.max_wr = init->attr.max_wr,
		.max_sge = init->attr.max_sge,
		.cq = mask & IBV_SRQ_INIT_ATTR_CQ ? to_cq(init->cq) : NULL,
		.xrcd = mask & IBV_SRQ_INIT_ATTR_XRCD ? to_xrcd(init->xrcd) : NULL,
		.tags = mask & IBV_SRQ_INIT_ATTR_TM ? init->tm_cap
						    : (struct ibv_tm_cap){ .max_ops = 0 },
	};
	struct srq_object *srq = srq_object_create(on(context), &plan);

	if (!srq)
		return NULL;
	init->attr.max_wr = wq_capacity(&srq->ring.queue);
	init->attr.max_sge = srq->ring.queue.max_sge;
	return SHOW(srq, struct ibv_srq, .context = context, .srq_context = init->srq_context,
		    .pd = init->pd, .handle = srq->object.serial);
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq_init_attr_ex extended = { .srq_context = init->srq_context,
						 .attr = init->attr,
						 .comp_mask = IBV_SRQ_INIT_ATTR_PD,
						 .pd = pd };
	struct ibv_srq *srq = create_srq_ex(pd->context, &extended);

	init->attr = extended.attr;
	return srq;
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	return verb_result(srq_object_modify(to_srq(srq), attr, mask));
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	return verb_result(srq_object_query(to_srq(srq), attr));
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	/* libmlx5 answers for any SRQ, and perftest asks for that of a DC target. */
	if (to_srq(srq)->type != IBV_SRQT_XRC && settings_get()->mlx5dv) {
		*number = direct_number(&to_srq(srq)->object);
		return 0;
	}
	if (to_srq(srq)->type != IBV_SRQT_XRC || !to_srq(srq)->place.lane)
		return verb_result(
			refuse(EOPNOTSUPP, "get_srq_num refused: only an XRC SRQ has a number"));
	*number = to_srq(srq)->ring.number;
	return 0;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return destroy_srq(srq);
}

static inline int check_post(const struct context *context)
{
	if (unlikely(load_relaxed(&context->failed)))
		return refuse(EIO, "post_srq_recv refused: the device has failed");
	return reentered() ? EDEADLK : injected_failure(TARGET_POST_SRQ_RECV);
}

/* `place` is NULL unless `watching`. */
static inline int post_from(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
			    struct ibv_recv_wr **bad_wr, const struct place *place)
{
	int err = check_post(to_context(ibv->context));
	struct srq *ring = &to_srq(ibv)->ring;

	if (err) {
		*bad_wr = wr;
		return err;
	}
	/* On a card, a message that was sent before this post has already looked for its receive.
	 */
	if (unlikely(strict))
		card_drain();
	lock_take(&ring->lock, RANK_SRQ);
	err = post_recv_chain(&ring->queue, wr, bad_wr);
	if (place)
		watch_receives(to_srq(ibv)->watch, &ring->queue, place);
	lock_release(&ring->lock, RANK_SRQ);
	return err;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post_from(srq, wr, bad_wr, NULL);
}

static COLD int post_srq_recv_watched(struct ibv_srq *srq, struct ibv_recv_wr *wr,
				      struct ibv_recv_wr **bad_wr)
{
	struct place place = PLACE_OF_CALLER();

	return post_from(srq, wr, bad_wr, &place);
}

void srq_set_ops(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
	verbs->context.ops.post_srq_recv = watching ? post_srq_recv_watched : post_srq_recv;
}
