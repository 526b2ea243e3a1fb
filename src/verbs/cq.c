/* Creating, resizing and destroying CQs. */
#include "verbs/contexts.h"
#include "verbs/limits.h"
#include "verbs/ops.h"

#define TIMESTAMPS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

static struct channel *channel_of(const struct verbs_cq *cq)
{
	return cq->ibv.channel ? container_of(cq->ibv.channel, struct channel, ibv) : NULL;
}

static void notify(struct cq *ring, enum cq_event event, struct wakeups *wakeups)
{
	struct verbs_cq *cq = container_of(ring, struct verbs_cq, ring);

	if (event == CQ_EVENT_OVERRUN) {
		explain("a CQ has overrun: a completion came while all of its %u entries were waiting to be polled",
			ring->capacity);
		event_raise(&cq->object.context->async, &cq->overrun, wakeups);
	} else if (channel_of(cq))
		event_raise(&channel_of(cq)->events, &cq->completion, wakeups);
}

static int destroy_cq(struct object *object)
{
	struct verbs_cq *cq = container_of(object, struct verbs_cq, object);
	int err = object_check_unused(object);

	if (err)
		return err;
	object_retire_event(object, &object->context->async, &cq->overrun);
	if (channel_of(cq)) {
		object_retire_event(object, &channel_of(cq)->events, &cq->completion);
		atomic_add(&cq->ibv.channel->refcnt, -1);
	}
	buffer_free(&cq->buffer);
	cq->ring.tail = cq->ring.head;
	cq->lanes = 0;
	if (cq->parent_domain)
		object_release(&cq->parent_domain->object);
	object_free(object);
	return 0;
}

static int check_size(int64_t cqe)
{
	if (cqe < 1)
		return refuse(EINVAL, "CQ size refused: cqe is %lld, and must be at least 1",
			      (long long)cqe);
	return check_limit("CQ size", "cqe", (uint64_t)cqe, LIMIT_CQE);
}

static uint32_t capacity_for(uint32_t cqe)
{
	return round_up_pow2(cqe + 1) - 1;
}

static bool allocate_ring(struct buffer *buffer, const struct verbs_cq *cq, struct cq_shape shape)
{
	return buffer_allocate(buffer, &cq->object, cq->parent_domain,
			       ((size_t)capacity_for(shape.cqe) + 1) * sizeof(struct cqe),
			       shape.pinned);
}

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
	return check_size((int32_t)attr->cqe);
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	int err = check_create(context, attr);
	struct verbs_cq *cq =
		err ? null_with(err) : OBJECT_NEW(context, OBJECT_CQ, struct verbs_cq, destroy_cq);

	if (!cq)
		return NULL;

	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct cq_shape shape = provider_shape_cq(attr->cqe);

	cq->parent_domain =
		attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? to_pd(attr->parent_domain) : NULL;
	if (!allocate_ring(&cq->buffer, cq, shape)) {
		object_free(&cq->object);
		return NULL;
	}
	cq_init(&cq->ring, cq->buffer.memory, capacity_for(shape.cqe));
	cq->ring.clock = attr->wc_flags & TIMESTAMPS ? sys_now : NULL;
	cq->ring.ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->ring.notify = notify;
	cq->ibv = (struct ibv_cq){ context,
				   attr->channel,
				   attr->cq_context,
				   object_handle(),
				   (int)shape.cqe,
				   PTHREAD_MUTEX_INITIALIZER,
				   PTHREAD_COND_INITIALIZER,
				   0,
				   0 };
	/* The batch's lock is what shows a missing ibv_end_poll(). */
	cq->single_threaded = !wary() && (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED ||
					  (cq->parent_domain && cq->parent_domain->td));
	event_init(&cq->completion, 0, cq);
	event_init(&cq->overrun, IBV_EVENT_CQ_ERR, &cq->ibv);
	poll_set_cq_ops(&cq->ex, attr->wc_flags);
	if (cq->parent_domain)
		object_use(&cq->parent_domain->object);
	if (attr->channel)
		atomic_add(&attr->channel->refcnt, 1);
	object_publish(&cq->object);
	return &cq->ex;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	int err = check_feature("create_cq_ex", "extended CQs", LIMIT_EXTENDED_CQS);

	return err ? null_with(err) : create_cq(context, attr);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = (uint32_t)cqe,
					    .cq_context = cq_context,
					    .channel = channel,
					    .comp_vector = (uint32_t)comp_vector };

	return ibv_cq_ex_to_cq(create_cq(context, &attr));
}

EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int cqe)
{
	struct verbs_cq *cq = to_cq(ibv);
	struct buffer buffer;

	int err = context_check_open(ibv->context) ?: check_feature("resize_cq", "way to resize a CQ", LIMIT_CQ_RESIZE) ?: check_size(cqe);

	if (err)
		return verb_result(err);

	struct cq_shape shape = provider_shape_cq((uint32_t)cqe);

	if (!allocate_ring(&buffer, cq, shape))
		return errno;
	contexts_take_lock();

	bool moved = cq_move(&cq->ring, buffer.memory, capacity_for(shape.cqe), (uint32_t)cqe);
	struct buffer unused = moved ? cq->buffer : buffer;

	if (moved) {
		cq->buffer = buffer;
		store_relaxed(&ibv->cqe, (int)shape.cqe);
	}
	contexts_release_lock();
	buffer_free(&unused);
	return moved ? 0
		     : verb_result(refuse(EINVAL,
					  "resize_cq refused: it holds more than %d completions",
					  cqe));
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	const struct ibv_moderate_cq *wanted = &attr->moderate;
	int err = context_check_open(cq->context)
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
	return verb_result(object_destroy(&to_cq(cq)->object));
}

void cq_set_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->modify_cq = modify_cq;
}
