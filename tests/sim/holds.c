#include "holds.h"

#include "base/sys.h"
#include "copies.h"
#include "device/gates.h"

/* A link's operations, with those that send replaced by ones that look first. */
struct tap {
	struct link_ops ops;
	const struct link_ops *real;
};

static struct tap taps[MAX_HOSTS][LINK_KINDS];
static nanos holds_until;

static struct end *end_with_number(uint32_t qpn)
{
	for_each_end(end)
		if (qp_number(&end->qp) == qpn)
			return end;
	return NULL;
}

static void tap_commit(struct link *link, const struct packet *packet)
{
	const struct end *end = end_with_number(packet->src_qp);

	/* A question to a silent peer is the lane's, and is on no wire. */
	if (end && end->hold.until && packet->opcode != OPCODE_INQUIRY)
		require_of(end, end->qp.state == IBV_QPS_ERR || end->broken,
			   "is held, and sends %s", packet_name(packet));
	container_of(link->ops, const struct tap, ops)->real->commit(link, packet);
}

/* Small messages pass it by, and show in bytes_moved(). */
static void tap_links(struct host *host)
{
	struct tap *own = taps[host - cluster.hosts];

	for (int kind = 0; kind < LINK_KINDS; kind++) {
		struct link *link = host->engine->links[kind];

		if (!link || link->ops->commit == tap_commit)
			continue;
		own[kind] = (struct tap){ .ops = *link->ops, .real = link->ops };
		own[kind].ops.commit = tap_commit;
		link->ops = &own[kind].ops;
	}
}

static uint64_t bytes_moved(const struct qp *qp)
{
	return qp->req.bytes + qp->req.bytes_read + qp->resp.bytes + qp->resp.bytes_read;
}

static nanos any_duration(void)
{
	nanos duration = any_scale(MICROSECOND, one_in(10) ? SECOND : 5 * MILLISECOND);

	return MIN(duration, holds_until - world.now);
}

static nanos hold_time(const struct send_wqe *wqe)
{
	if (world.now >= holds_until || !one_in(10))
		return 0;

	nanos duration = any_duration();

	for_each_end(end) {
		if (wqe != qp_wqe(&end->qp, end->qp.req.next))
			continue;
		trace("QP %#x has a request held by a rule", qp_number(&end->qp));
		end->hold.rule_until = world.now + duration;
		end->hold.rule_position = end->qp.req.next;
		totals.held_by_rule++;
	}
	return duration;
}

struct packet_store *holds_new_store(uint32_t index)
{
	static struct packet_store *stores[MAX_HOSTS];

	if (!stores[index])
		stores[index] = sys_pages(sizeof(struct packet_store));
	require(stores[index], "the simulator is out of memory");
	list_init(&stores[index]->spare);
	stores[index]->used = one_in(2) ? 0 : MAX_KEPT_PACKETS - between(0, 8);
	return stores[index];
}

void holds_equip(struct host *host)
{
	static struct gates plain[MAX_HOSTS];
	uint32_t index = (uint32_t)(host - cluster.hosts);
	struct engine *engine = host->engine;

	if (cluster.holding && !engine->gates)
		engine->gates = &plain[index];
	if (!engine->gates)
		return;
	engine->gates->packet_store = cluster.holding ? holds_new_store(index) : NULL;
	engine->gates->hold_time = cluster.holding && one_in(3) ? hold_time : NULL;
}

nanos holds_begin(void)
{
	if (!cluster.holding)
		return 0;
	for_each_host(host)
		tap_links(host);
	holds_until = world.now + any_scale(4 * MILLISECOND, SECOND);
	return holds_until;
}

void holds_end(void)
{
	holds_until = 0;
}

/* NULL if the QPs are not in lanes. Otherwise its lock is free. */
static struct lane *lane_of(const struct end *end)
{
	if (cluster.in_memory && copies_hold_up(&end->host->process))
		copies_resume();
	return cluster.in_memory ? end->host->process.lane : NULL;
}

static void hold(struct end *end)
{
	static struct key_table no_keys;
	struct lane *lane = lane_of(end);

	trace("QP %#x is held", qp_number(&end->qp));
	if (lane)
		lane_hold_qp(lane, qp_number(&end->qp));
	else
		engine_hold(&end->qp);
	/* The lane has run first. A QP that has failed there still answers what it had accepted. */
	if (end->qp.state == IBV_QPS_ERR)
		return;
	end->hold.until = world.now + any_duration();
	end->hold.bytes = bytes_moved(&end->qp);
	end->hold.ever = true;
	/* Any access now fails, with an error that the model has no excuse for. */
	end->qp.who.table = &no_keys;
	totals.holds++;
}

static void release(struct end *end)
{
	struct lane *lane = lane_of(end);

	trace("QP %#x is released", qp_number(&end->qp));
	if (qp_is_held(&end->qp)) {
		totals.kept += !list_empty(&end->qp.gate->kept);
		totals.not_kept += end->qp.gate->lost.request || end->qp.gate->lost.response;
	}
	end->qp.who.table = &end->host->memory->keys;
	end->hold.until = end->hold.rule_until = 0;
	if (lane)
		lane_release_qp(lane, qp_number(&end->qp));
	else if (qp_awaits_release(&end->qp))
		engine_release(&end->qp);
	require_of(end, !qp_is_held(&end->qp), "is held after its release");
	host_poll(end->host);
	end_wake(end);
}

void holds_consider(struct end *end)
{
	if (world.now >= holds_until || end->hold.until || !qp_receives(&end->qp) || !one_in(12))
		return;
	if (world.now < end->hold.rule_until && one_in(2))
		release(end);
	else
		hold(end);
}

void holds_act(struct end *end)
{
	const struct qp *qp = &end->qp;

	if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)
		end->hold.rule_until = 0;
	require_of(end,
		   world.now >= end->hold.rule_until || qp->req.started == end->hold.rule_position,
		   "has begun a request that a rule holds");
	if (!end->hold.until)
		return;
	require_of(end, qp_is_held(qp) == (qp->state != IBV_QPS_ERR),
		   "in state %d, its hold has %sended", qp->state, qp_is_held(qp) ? "not " : "");
	require_of(end, bytes_moved(qp) == end->hold.bytes, "is held, and has moved bytes");
	if (world.now >= end->hold.until)
		release(end);
}

nanos holds_next(const struct end *end)
{
	return end->hold.until ? end->hold.until : NEVER;
}
