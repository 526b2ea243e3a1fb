/* Creating, resizing and destroying CQs. */
#include <stdlib.h>

#include "objects/providers/provider.h"
#include "verbs/ops.h"

#define TIMESTAMPS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

static int check_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	if (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return refuse(EOPNOTSUPP, "create_cq refused: unknown comp_mask");
	if (attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | TIMESTAMPS | IBV_WC_EX_WITH_CVLAN |
					 IBV_WC_EX_WITH_FLOW_TAG | IBV_WC_EX_WITH_TM_INFO) ||
	    (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS && attr->flags & ~KNOWN_FLAGS))
		return refuse(EOPNOTSUPP,
			      "create_cq refused: one of its wc_flags or flags is not supported");
	if (attr->wc_flags & provider()->lacking_wc_flags)
		return refuse(EOPNOTSUPP, "create_cq refused: %s has no wc_flags %#llx",
			      settings_get()->model.title,
			      (unsigned long long)(attr->wc_flags & provider()->lacking_wc_flags));
	if (attr->wc_flags & TIMESTAMPS && !device_limit(LIMIT_TIMESTAMPS))
		return refuse_lacking("create_cq", "timestamps", LIMIT_TIMESTAMPS);
	if (attr->wc_flags & IBV_WC_EX_WITH_FLOW_TAG && !device_limit(LIMIT_RAW_QPS))
		return refuse_lacking("create_cq", "flow tags", LIMIT_RAW_QPS);
	if (attr->wc_flags & IBV_WC_EX_WITH_TM_INFO && !device_limit(LIMIT_TAGS))
		return refuse_lacking("create_cq", "tag matching", LIMIT_TAGS);
	if (attr->wc_flags & IBV_WC_EX_WITH_TM_INFO && attr->wc_flags & TIMESTAMPS)
		return refuse(
			EOPNOTSUPP,
			"create_cq refused: a completion has a message's tag or a timestamp, and not both");
	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return refuse(EINVAL, "create_cq refused: there is no completion vector %d",
			      (int)attr->comp_vector);
	if (attr->channel && attr->channel->context != context)
		return refuse(EINVAL, "create_cq refused: the channel is of another context");
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    (!attr->parent_domain ||
	     to_pd(attr->parent_domain)->object.kind != OBJECT_PARENT_DOMAIN))
		return refuse(EINVAL, "create_cq refused: its parent_domain is none");
	return 0;
}

struct ibv_cq_ex *verbs_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
				  long size)
{
	const char *usual = settings_get()->mlx5dv ? getenv("MLX5_CQE_SIZE") : NULL;

	if (!size)
		size = usual ? strtol(usual, NULL, 10) : 64;
	if (size != 64 && size != 128)
		return refuse_null(
			EINVAL,
			"create_cq refused: cqe_size or MLX5_CQE_SIZE is %ld, and must be 64 or 128",
			size);
	if (verb_result(check_create(context, attr)))
		return NULL;

	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct cq_plan plan = {
		.size = (int32_t)attr->cqe,
		.channel = attr->channel ? to_channel(attr->channel) : NULL,
		.parent_domain = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD
					 ? to_pd(attr->parent_domain)
					 : NULL,
		.has_timestamps = attr->wc_flags & TIMESTAMPS,
		.ignores_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
		.single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};
	struct cq_object *cq = cq_object_create(on(context), &plan);
	struct ibv_cq_ex *ex = SHOW(cq, struct ibv_cq_ex, .context = context,
				    .channel = attr->channel, .cq_context = attr->cq_context,
				    .handle = cq->object.serial, .cqe = (int)cq->size);

	if (!ex)
		return NULL;
	to_verbs_cq(ex)->wide_entries = size == 128;
	poll_set_cq_ops(ex, attr->wc_flags);
	return ex;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	int err = check_feature("create_cq_ex", "extended CQs", LIMIT_EXTENDED_CQS);

	return err ? null_with(err) : verbs_create_cq(context, attr, 0);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = (uint32_t)cqe,
					    .cq_context = cq_context,
					    .channel = channel,
					    .comp_vector = (uint32_t)comp_vector };

	return ibv_cq_ex_to_cq(verbs_create_cq(context, &attr, 0));
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	int err = cq_object_resize(to_cq(cq), cqe);

	if (!err)
		store_relaxed(&cq->cqe, (int)load_relaxed(&to_cq(cq)->size));
	return verb_result(err);
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	const struct ibv_moderate_cq *wanted = &attr->moderate;
	int err = context_check_open(to_context(cq->context))
			  ?: check_feature("modify_cq", "CQ moderation", LIMIT_CQ_PERIOD);

	if (!err && attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		err = refuse(EINVAL,
			     "modify_cq refused: its attr_mask must be IBV_CQ_ATTR_MODERATE");
	if (!err)
		err = check_limit("modify_cq", "cq_period", wanted->cq_period, LIMIT_CQ_PERIOD);
	if (!err)
		cq_moderate(&to_cq(cq)->ring, wanted->cq_count, wanted->cq_period);
	return verb_result(err);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return destroy_cq(cq);
}

void cq_set_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->modify_cq = modify_cq;
}
