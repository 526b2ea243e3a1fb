/* mlx5dv_sched_*(): the handles of scheduling elements. */
#include "engine/schedule.h"

#include <stdlib.h>

#include "device/lane.h"
#include "mlx5/front.h"

#define KNOWN_FLAGS \
	(MLX5DV_SCHED_ELEM_ATTR_FLAGS_BW_SHARE | MLX5DV_SCHED_ELEM_ATTR_FLAGS_MAX_AVG_BW)
#define MAX_WEIGHT 65535

struct mlx5dv_sched_node {
	const struct ibv_context *context; /* only compared */
	uint32_t index;
};

struct mlx5dv_sched_leaf {
	struct mlx5dv_sched_node node;
};

static int check_attr(const struct mlx5dv_sched_attr *attr)
{
	bool weighed = attr->flags & MLX5DV_SCHED_ELEM_ATTR_FLAGS_BW_SHARE && attr->bw_share;
	bool limited = attr->flags & MLX5DV_SCHED_ELEM_ATTR_FLAGS_MAX_AVG_BW && attr->max_avg_bw;

	if (attr->comp_mask || attr->flags & ~KNOWN_FLAGS)
		return refuse(EINVAL, "scheduling element refused: unknown flags or comp_mask");
	if (!attr->parent && (weighed || limited))
		return refuse(
			EINVAL,
			"scheduling element refused: a root has no bw_share and no max_avg_bw");
	if (weighed && attr->bw_share > MAX_WEIGHT)
		return refuse(EINVAL, "scheduling element refused: its bw_share exceeds %d",
			      MAX_WEIGHT);
	return 0;
}

/* What has no flag stays as it is. */
static void apply(uint32_t index, const struct mlx5dv_sched_attr *attr)
{
	uint32_t weight = load_relaxed(&schedule[index].weight);
	uint32_t limit = load_relaxed(&schedule[index].limit_mbps);

	if (attr->flags & MLX5DV_SCHED_ELEM_ATTR_FLAGS_BW_SHARE)
		weight = MAX(attr->bw_share, 1);
	if (attr->flags & MLX5DV_SCHED_ELEM_ATTR_FLAGS_MAX_AVG_BW)
		limit = attr->max_avg_bw;
	schedule_set(index, weight, limit);
}

/* A leaf is a node in another type. */
static void *create(const char *call, struct ibv_context *context,
		    const struct mlx5dv_sched_attr *attr)
{
	int err = direct_check(call, context) ?: check_attr(attr);

	if (!err && attr->parent && attr->parent->context != context)
		err = refuse(EINVAL, "%s refused: its parent is of another context", call);

	struct mlx5dv_sched_node *node = err ? null_with(err) : malloc(sizeof(*node));

	if (!node)
		return NULL;
	*node = (struct mlx5dv_sched_node){
		.context = context, .index = schedule_add(attr->parent ? attr->parent->index : 0)
	};
	if (!node->index) {
		free(node);
		return refuse_null(
			ENOMEM,
			"%s refused: a process has at most %zu elements, in trees of %d levels",
			call, ARRAY_SIZE(schedule) - 1, SCHEDULE_DEPTH);
	}
	schedule_set(node->index, 1, 0);
	apply(node->index, attr);
	return node;
}

EXPORT struct mlx5dv_sched_node *
mlx5dv_sched_node_create(struct ibv_context *context, const struct mlx5dv_sched_attr *sched_attr)
{
	return create(__func__, context, sched_attr);
}

EXPORT struct mlx5dv_sched_leaf *
mlx5dv_sched_leaf_create(struct ibv_context *context, const struct mlx5dv_sched_attr *sched_attr)
{
	if (!sched_attr->parent)
		return refuse_null(EINVAL,
				   "mlx5dv_sched_leaf_create refused: a leaf needs a parent");
	return create(__func__, context, sched_attr);
}

EXPORT int mlx5dv_sched_node_modify(struct mlx5dv_sched_node *node,
				    const struct mlx5dv_sched_attr *sched_attr)
{
	uint32_t parent = sched_attr->parent ? sched_attr->parent->index : 0;
	int err = check_attr(sched_attr);

	if (!err && parent != load_relaxed(&schedule[node->index].parent))
		err = refuse(EINVAL, "scheduling element refused: its parent cannot change");
	if (!err)
		apply(node->index, sched_attr);
	return verb_result(err);
}

EXPORT int mlx5dv_sched_leaf_modify(struct mlx5dv_sched_leaf *leaf,
				    const struct mlx5dv_sched_attr *sched_attr)
{
	return mlx5dv_sched_node_modify(&leaf->node, sched_attr);
}

EXPORT int mlx5dv_sched_node_destroy(struct mlx5dv_sched_node *node)
{
	if (!schedule_remove(node->index))
		return verb_result(
			refuse(EBUSY, "scheduling element is busy: it has children or QPs"));
	free(node);
	return 0;
}

EXPORT int mlx5dv_sched_leaf_destroy(struct mlx5dv_sched_leaf *leaf)
{
	return mlx5dv_sched_node_destroy(&leaf->node);
}

EXPORT int mlx5dv_modify_qp_sched_elem(struct ibv_qp *qp, const struct mlx5dv_sched_leaf *requestor,
				       const struct mlx5dv_sched_leaf *responder)
{
	struct qp_object *own = to_qp(qp);
	int err = direct_check(__func__, qp->context);

	if (err)
		return verb_result(err);
	if (!qp_kinds[own->kind].ops)
		return verb_result(refuse(EOPNOTSUPP,
					  "QP %#x: a QP of this type has no scheduling element",
					  qp->qp_num));
	if ((requestor && requestor->node.context != qp->context) ||
	    (responder && (responder->node.context != qp->context || own->kind != QP_RC)))
		return verb_result(refuse(
			EINVAL,
			"QP %#x: a leaf must be of its context, and only RC has one for responses",
			qp->qp_num));
	return verb_result(lane_schedule_qp(own->lane, &own->engine,
					    requestor ? requestor->node.index : 0,
					    responder ? responder->node.index : 0));
}
