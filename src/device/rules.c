/* Copies a lane's rules from the shared state, and moves its connections to where those can act. */
#include "device/rules.h"

#include "base/log.h"
#include "device/run.h"

/* A change that this misses is followed by another rescan. */
static uint32_t copy_set(const struct lane *lane, struct fault_rules *rules)
{
	uint32_t place = load_acquire(&lane->record->rule_set);

	if (!place || place > MAX_RULE_SETS)
		return 0;

	const struct rule_set *set = &lane->commons->shared->rule_sets[place - 1];
	uint32_t serial = load_acquire(&set->serial);

	*rules = set->rules;
	full_fence();
	return load_relaxed(&set->serial) == serial ? serial : 0;
}

void lane_read_rules(struct lane *lane)
{
	/* One for the process, as for --fault. Only the holder of the card's mutex comes here. */
	static struct dice dice;
	static uint32_t dice_serial;
	struct filter *filter = &lane->filter;
	struct fault_rules rules;
	uint32_t serial = copy_set(lane, &rules);

	if (serial && !filter->pool && !filter_init(filter)) {
		complain("there is no memory for the rules of `urnic fault`");
		serial = 0;
	}
	if (serial && serial != dice_serial) {
		dice_reset(&dice);
		dice_serial = serial;
	}
	if (filter->added_rules.count && !serial) {
		filter_end_delays(filter);
		memset(filter->struck, false, sizeof(filter->struck));
	}
	filter->added_rules = serial ? rules : (struct fault_rules){ 0 };
	filter->added_dice = &dice;
}

static void expose(struct lane *lane, struct qp *qp)
{
	const struct shared_lane *peer = &lane->commons->shared->lanes[qpn_lane_id(qp->dest_qp)];

	if (!qp->link || qp->route.link != LINK_LOCAL || qp_has_frames(qp) ||
	    (!lane->filter.added_rules.count && !load_acquire(&peer->rule_set)))
		return;
	engine_move_to_acks(qp, LINK_EXACT);
	lane_count_network(lane, 1);
}

void lane_expose_connections(struct lane *lane)
{
	if (!load_acquire(&lane->commons->shared->last_rule_serial))
		return;
	for (uint32_t i = 0; i < QPS_PER_LANE; i++)
		if (lane->engine.qps[i])
			expose(lane, lane->engine.qps[i]);
	lane->engine.now = sys_now();
	lane_kick(lane);
}
