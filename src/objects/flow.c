/* Makes them, and keeps what they name from being destroyed. */
#include "objects/flow.h"

static int stop_flow(struct object *object)
{
	struct flow *flow = container_of(object, struct flow, object);

	lane_remove_rule(flow->qp->lane, &flow->rule);
	return 0;
}

struct flow *flow_create(struct builder builder, struct qp_object *qp,
			 const struct steering_rule *rule)
{
	struct flow *flow = object_new(builder, OBJECT_FLOW, sizeof(*flow));

	if (!flow)
		return NULL;
	flow->qp = qp;
	flow->rule = *rule;
	flow->rule.qp = &qp->engine;

	int err = lane_add_rule(qp->lane, &flow->rule);

	if (err)
		return object_finish(&flow->object, err);
	flow->object.stop = stop_flow;
	object_depend(&flow->object, &qp->object);
	if (rule->totals) {
		struct flow_counters *counters =
			container_of(rule->totals, struct flow_counters, totals);

		object_depend(&flow->object, &counters->object);
		store_relaxed(&counters->was_bound, true);
	}
	return object_finish(&flow->object, 0);
}

struct flow_counters *flow_counters_create(struct builder builder)
{
	struct flow_counters *counters = object_new(builder, OBJECT_COUNTERS, sizeof(*counters));

	return counters ? object_finish(&counters->object, 0) : NULL;
}

/* A table has more work queues than object_depend() has room for. */
static void count_as_user(const struct rss_table *table, int change)
{
	for (uint32_t i = 0; i < table->size; i++)
		atomic_add(&container_of(table->queues[i], struct qp_object, engine)->object.users,
			   change);
}

static int stop_table(struct object *object)
{
	count_as_user(container_of(object, struct rss_table, object), -1);
	return 0;
}

struct rss_table *rss_table_create(struct builder builder, uint32_t size,
				   struct qp_object *(*queue)(const void *list, uint32_t index),
				   const void *list)
{
	struct rss_table *table =
		object_new(builder, OBJECT_RSS_TABLE, sizeof(*table) + size * sizeof(struct qp *));

	if (!table)
		return NULL;
	table->object.stop = stop_table;
	table->size = size;
	for (uint32_t i = 0; i < size; i++)
		table->queues[i] = &queue(list, i)->engine;
	count_as_user(table, 1);
	return object_finish(&table->object, 0);
}
