/* Keeps the flow rules in their order, and matches each frame against them. */
#include "engine/steering.h"

#include "base/log.h"
#include "engine/completion.h"
#include "engine/gate/gate.h"
#include "wire/offload.h"

#define ADDRESSES_SIZE (2 * MAC_SIZE)

static uint32_t rank(const struct steering_rule *rule)
{
	static const uint8_t by_type[] = { [IBV_FLOW_ATTR_SNIFFER] = 0,
					   [IBV_FLOW_ATTR_NORMAL] = 1,
					   [IBV_FLOW_ATTR_MC_DEFAULT] = 2,
					   [IBV_FLOW_ATTR_ALL_DEFAULT] = 3 };

	return (uint32_t)by_type[rule->type] << 16 | rule->priority;
}

void steering_add(struct engine *engine, struct steering_rule *rule)
{
	struct list *before_this = engine->rules.next;

	while (before_this != &engine->rules &&
	       rank(container_of(before_this, struct steering_rule, node)) <= rank(rule))
		before_this = before_this->next;
	list_append(before_this, &rule->node);
}

static void deliver(struct qp *qp, const struct packet *packet, const struct flow_key *key,
		    uint32_t tag)
{
	uint32_t stripped = load_relaxed(&qp->strips_vlan) && key->tagged ? VLAN_SIZE : 0;

	if (qp_is_held(qp)) {
		(void)drop(qp->engine->counters, COUNT_OUT_OF_BUFFER,
			   "QP %#x: dropped a frame: the QP is held", qp_number(qp));
		return;
	}
	if (!qp_receives(qp) || !take_recv(qp)) {
		(void)drop(qp->engine->counters, COUNT_OUT_OF_BUFFER, "QP %#x: dropped a frame: %s",
			   qp_number(qp),
			   qp_receives(qp) ? "no receive is posted"
					   : "the QP is not in RTR or RTS");
		return;
	}

	uint32_t length = packet->length - stripped;
	enum ibv_wc_status status =
		fill_recv(qp, 0, packet->payload, ADDRESSES_SIZE, COPY_PLAIN)
			?: fill_recv(qp, ADDRESSES_SIZE,
				     packet->payload + ADDRESSES_SIZE + stripped,
				     length - ADDRESSES_SIZE, COPY_ORDERED);

	if (unlikely(status == IBV_WC_LOC_PROT_ERR) && key_pending()) {
		(void)drop(qp->engine->counters, COUNT_OUT_OF_BUFFER,
			   "QP %#x: dropped a frame: the receive's memory cannot be written now",
			   qp_number(qp));
		return;
	}
	if (unlikely(status)) {
		fail_recv(qp, status);
		qp_enter_error(qp);
		return;
	}
	qp->resp.bytes += length;
	/* The flag is defined for IPv4 alone. */
	complete_recv(qp,
		      &(struct cqe){ .wc.opcode = IBV_WC_RECV,
				     .wc.byte_len = length,
				     .wc.imm_data = tag,
				     .wc.wc_flags =
					     key->ip_version == 4 && offload_verify(packet->payload,
										    packet->length)
						     ? IBV_WC_IP_CSUM_OK
						     : 0,
				     .vlan_tag = be16toh(key->vlan_tag) });
}

static void deliver_by_rule(const struct steering_rule *rule, const struct packet *packet,
			    const struct flow_key *key)
{
	const struct rss *rss = rule->qp->kind == QP_RSS ? rule->qp->rss : NULL;
	struct qp *qp = rss ? rss->queues[rss_hash(rss->secret, rss->fields, key) & (rss->size - 1)]
			    : rule->qp;

	if (qp->engine == rule->qp->engine)
		deliver(qp, packet, key, rule->tag);
	else
		(void)drop(
			rule->qp->engine->counters, COUNT_OUT_OF_BUFFER,
			"QP %#x: dropped a frame: its work queue is of a failed device, or of the parent process",
			qp_number(rule->qp));
}

static bool repeats_earlier(const struct engine *engine, const struct steering_rule *rule,
			    const struct flow_key *key)
{
	list_for_each(earlier, &engine->rules, struct steering_rule, node) {
		if (earlier == rule)
			return false;
		if (earlier->qp == rule->qp && flow_matches(key, &earlier->value, &earlier->mask))
			return true;
	}
	return false;
}

void steering_receive(struct engine *engine, const struct packet *packet)
{
	uint32_t trapped_at = UINT32_MAX;
	struct frame_layout layout;
	struct flow_key key;
	bool counted = false;

	flow_describe(&key, &layout, packet->payload, packet->length);
	/* Rules of one priority share a frame. One that matches none is the kernel's business. */
	list_for_each(rule, &engine->rules, struct steering_rule, node) {
		if (rank(rule) > trapped_at || !flow_matches(&key, &rule->value, &rule->mask))
			continue;
		if (!counted)
			engine_count_received(engine, packet);
		counted = true;
		if (rule->totals) {
			atomic_add(&rule->totals->packets, 1);
			atomic_add(&rule->totals->bytes, packet->length);
		}
		if (!rule->passes_on)
			trapped_at = rank(rule);
		if (rule->drops)
			explain("QP %#x: dropped a frame, as its flow rule asks",
				qp_number(rule->qp));
		else if (!repeats_earlier(engine, rule, &key))
			deliver_by_rule(rule, packet, &key);
	}
}
