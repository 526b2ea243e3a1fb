/* Counting the frames that flow rules match. */
#include "verbs/ops.h"

static struct ibv_counters *create_counters(struct ibv_context *context,
					    struct ibv_counters_init_attr *attr)
{
	if (attr->comp_mask)
		return refuse_null(EOPNOTSUPP, "create_counters refused: unknown comp_mask");
	if (verb_result(check_raw_qps("create_counters")))
		return NULL;

	struct flow_counters *counters = flow_counters_create(on(context));

	return SHOW(counters, struct ibv_counters, .context = context);
}

static int attach_point(struct ibv_counters *ibv, struct ibv_counter_attach_attr *attr,
			struct ibv_flow *flow)
{
	struct verbs_counters *counters = container_of(ibv, struct verbs_counters, ibv);

	if (flow || attr->comp_mask || (unsigned int)attr->counter_desc > IBV_COUNTER_BYTES)
		return verb_result(refuse(
			EOPNOTSUPP,
			"attach_counters refused: only packets and bytes are counted, for the flows that are created later"));
	if (attr->index >= MAX_FLOW_COUNTERS)
		return verb_result(refuse(EINVAL,
					  "attach_counters refused: index %u is not below %d",
					  attr->index, MAX_FLOW_COUNTERS));
	if (load_acquire(&counters->own.object.users))
		return verb_result(refuse(EBUSY, "attach_counters refused: a flow uses them"));
	if (attr->counter_desc == IBV_COUNTER_PACKETS)
		atomic_add(&counters->points[attr->index].packets, 1);
	else
		atomic_add(&counters->points[attr->index].bytes, 1);
	return 0;
}

static int read_counters(struct ibv_counters *ibv, uint64_t *values, uint32_t count, uint32_t flags)
{
	struct verbs_counters *counters = container_of(ibv, struct verbs_counters, ibv);
	int err = context_check_open(to_context(ibv->context));

	if (!err && (flags & ~IBV_READ_COUNTERS_ATTR_PREFER_CACHED ||
		     !load_relaxed(&counters->own.was_bound)))
		err = refuse(EINVAL,
			     "read_counters refused: unknown flags, or no flow has used them yet");
	if (err)
		return verb_result(err);
	if (!flags)
		card_drain();

	uint64_t packets = load_relaxed(&counters->own.totals.packets),
		 bytes = load_relaxed(&counters->own.totals.bytes);

	memset(values, 0, count * sizeof(*values));
	for (uint32_t i = 0; i < MIN(count, MAX_FLOW_COUNTERS); i++)
		values[i] =
			counters->points[i].packets * packets + counters->points[i].bytes * bytes;
	return 0;
}

void counters_set_ops(struct verbs_context *verbs)
{
	verbs->create_counters = create_counters;
	verbs->destroy_counters = destroy_counters;
	verbs->attach_counters_point_flow = attach_point;
	verbs->read_counters = read_counters;
}
