/*
 * QP numbers that no other QP of the host has, for connections of rdma_cm that share one DC target.
 * Each is held by a QP that stays in RESET. A context's reservations share a PD and a CQ.
 */
#include "mlx5/front.h"
#include "objects/qp.h"

#define KIND                                        \
	{                                           \
		.verb = "mlx5dv_reserved_qpn_alloc" \
	}

static const struct front_end reserving = {
	.kinds = { [OBJECT_QP] = KIND, [OBJECT_CQ] = KIND, [OBJECT_PD] = KIND }
};

/* Makes each call one step. It is a batch's lock, since verbs are called under it. */
static struct lock reservations;

/* `number` is 0 for any. The newest are looked at first. */
static struct object *find(struct context *context, enum object_kind kind, uint32_t number)
{
	const struct list *all = &context->objects[kind];
	struct object *found = NULL;

	lock_take(&context->lock, RANK_OBJECTS);
	for (struct list *node = all->prev; node != all && !found; node = node->prev) {
		struct object *object = container_of(node, struct object, node);

		if (object->front == &reserving && (!number || object->number == number))
			found = object;
	}
	lock_release(&context->lock, RANK_OBJECTS);
	return found;
}

static void tidy_up(struct context *context)
{
	static const uint8_t kinds[] = { OBJECT_CQ, OBJECT_PD };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct object *object = find(context, kinds[i], 0);

		if (object && !load_relaxed(&object->users))
			object_destroy(object);
	}
}

static struct qp_object *reserve(struct context *context)
{
	struct builder builder = { .front = &reserving, .context = context };
	struct object *pd = find(context, OBJECT_PD, 0), *cq = find(context, OBJECT_CQ, 0);
	struct qp_plan plan = { .kind = QP_RC };

	plan.pd = pd ? container_of(pd, struct pd, object) : pd_create(builder);
	if (!plan.pd)
		return NULL;
	plan.send_cq = plan.recv_cq =
		cq ? container_of(cq, struct cq_object, object)
		   : cq_object_create(builder, &(struct cq_plan){ .size = 1 });
	return plan.send_cq ? qp_object_create(builder, &plan) : NULL;
}

EXPORT int mlx5dv_reserved_qpn_alloc(struct ibv_context *ctx, uint32_t *qpn)
{
	int err = direct_check(__func__, ctx);

	if (err)
		return verb_result(err);
	batch_lock(&reservations);

	const struct qp_object *qp = reserve(to_context(ctx));

	err = qp ? 0 : errno;
	if (qp)
		*qpn = qp->object.number;
	else
		tidy_up(to_context(ctx));
	batch_unlock(&reservations);
	return verb_result(err);
}

EXPORT int mlx5dv_reserved_qpn_dealloc(struct ibv_context *ctx, uint32_t qpn)
{
	int err = direct_check(__func__, ctx);

	if (err)
		return verb_result(err);
	batch_lock(&reservations);

	struct object *qp = qpn ? find(to_context(ctx), OBJECT_QP, qpn) : NULL;

	err = qp ? object_destroy(qp)
		 : refuse(EINVAL, "QP number %#x is not reserved by this context", qpn);
	tidy_up(to_context(ctx));
	batch_unlock(&reservations);
	return verb_result(err);
}
