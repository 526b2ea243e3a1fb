/* Flow rules, which steer frames to raw packet QPs, and the counters of what they match. */
#include "verbs/ops.h"

#define deny_flow(err, format, ...) refuse(err, "create_flow refused: " format, ##__VA_ARGS__)

/* Takes a filter's member into the key's. */
#define MATCH(rule, field, spec, member)                                                \
	(memcpy(&(rule)->value.field, &(spec)->val.member, sizeof((spec)->val.member)), \
	 memcpy(&(rule)->mask.field, &(spec)->mask.member, sizeof((spec)->mask.member)))
#define REQUIRE(rule, field, wanted) ((rule)->value.field = (wanted), (rule)->mask.field = 0xff)

static void match_ethernet(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	MATCH(rule, dmac, &spec->eth, dst_mac);
	MATCH(rule, smac, &spec->eth, src_mac);
	MATCH(rule, ethertype, &spec->eth, ether_type);
	MATCH(rule, vlan_tag, &spec->eth, vlan_tag);
	if (rule->mask.vlan_tag)
		REQUIRE(rule, tagged, 1);
}

static void match_ipv4(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	REQUIRE(rule, ip_version, 4);
	MATCH(rule, source, &spec->ipv4, src_ip);
	MATCH(rule, destination, &spec->ipv4, dst_ip);
}

static void match_ipv4_extended(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	REQUIRE(rule, ip_version, 4);
	MATCH(rule, source, &spec->ipv4_ext, src_ip);
	MATCH(rule, destination, &spec->ipv4_ext, dst_ip);
	MATCH(rule, traffic_class, &spec->ipv4_ext, tos);
	MATCH(rule, hop_limit, &spec->ipv4_ext, ttl);
	MATCH(rule, ip_flags, &spec->ipv4_ext, flags);
	if (!rule->mask.has_ports)
		MATCH(rule, protocol, &spec->ipv4_ext, proto);
}

static void match_ipv6(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	REQUIRE(rule, ip_version, 6);
	MATCH(rule, source, &spec->ipv6, src_ip);
	MATCH(rule, destination, &spec->ipv6, dst_ip);
	MATCH(rule, flow_label, &spec->ipv6, flow_label);
	MATCH(rule, traffic_class, &spec->ipv6, traffic_class);
	MATCH(rule, hop_limit, &spec->ipv6, hop_limit);
	if (!rule->mask.has_ports)
		MATCH(rule, protocol, &spec->ipv6, next_hdr);
}

static void match_ports(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	REQUIRE(rule, has_ports, 1);
	REQUIRE(rule, protocol, spec->hdr.type == IBV_FLOW_SPEC_TCP ? IPPROTO_TCP : IPPROTO_UDP);
	MATCH(rule, source_port, &spec->tcp_udp, src_port);
	MATCH(rule, destination_port, &spec->tcp_udp, dst_port);
}

static void make_dropping(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	(void)spec;
	rule->drops = true;
}

static void set_tag(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	rule->tag = spec->flow_tag.tag_id;
}

static void set_counters(struct steering_rule *rule, const struct ibv_flow_spec *spec)
{
	rule->totals = &to_counters(spec->flow_count.counters)->totals;
}

static const struct spec_kind {
	enum ibv_flow_spec_type type;
	uint16_t size;
	uint8_t layer; /* a rule has one of each; so each action has its own */
	void (*apply)(struct steering_rule *rule, const struct ibv_flow_spec *spec);
} spec_kinds[] = {
	{ IBV_FLOW_SPEC_ETH, sizeof(struct ibv_flow_spec_eth), 2, match_ethernet },
	{ IBV_FLOW_SPEC_IPV4, sizeof(struct ibv_flow_spec_ipv4), 3, match_ipv4 },
	{ IBV_FLOW_SPEC_IPV4_EXT, sizeof(struct ibv_flow_spec_ipv4_ext), 3, match_ipv4_extended },
	{ IBV_FLOW_SPEC_IPV6, sizeof(struct ibv_flow_spec_ipv6), 3, match_ipv6 },
	{ IBV_FLOW_SPEC_TCP, sizeof(struct ibv_flow_spec_tcp_udp), 4, match_ports },
	{ IBV_FLOW_SPEC_UDP, sizeof(struct ibv_flow_spec_tcp_udp), 4, match_ports },
	{ IBV_FLOW_SPEC_ACTION_DROP, sizeof(struct ibv_flow_spec_action_drop), 0, make_dropping },
	{ IBV_FLOW_SPEC_ACTION_TAG, sizeof(struct ibv_flow_spec_action_tag), 5, set_tag },
	{ IBV_FLOW_SPEC_ACTION_COUNT, sizeof(struct ibv_flow_spec_counter_action), 6,
	  set_counters },
};

/* The specifications follow the attributes, each as long as its type. */
static int read_specs(struct steering_rule *rule, const struct ibv_context *context,
		      const struct ibv_flow_attr *attr)
{
	const char *at = (const char *)(attr + 1);
	unsigned int layers = 0;

	for (int i = 0; i < attr->num_of_specs; i++) {
		const struct spec_kind *kind = spec_kinds;
		struct ibv_flow_spec spec;

		memcpy(&spec.hdr, at, sizeof(spec.hdr));
		while (kind->type != spec.hdr.type)
			if (++kind == spec_kinds + ARRAY_SIZE(spec_kinds))
				return deny_flow(EOPNOTSUPP,
						 "specifications of type %#x are not supported",
						 spec.hdr.type);
		if (spec.hdr.size != kind->size || layers >> kind->layer & 1)
			return deny_flow(EINVAL,
					 "specification %d has the wrong size, or repeats a layer",
					 i);
		layers |= 1U << kind->layer;
		memcpy(&spec, at, kind->size);
		if (kind->apply == set_counters &&
		    (!spec.flow_count.counters || spec.flow_count.counters->context != context))
			return deny_flow(EINVAL, "its counters are not of the QP's context");
		kind->apply(rule, &spec);
		at += kind->size;
	}
	for (size_t i = 0; i < sizeof(rule->value); i++)
		((uint8_t *)&rule->value)[i] &= ((uint8_t *)&rule->mask)[i];
	return 0;
}

static int read_rule(struct steering_rule *rule, const struct ibv_qp *qp,
		     const struct ibv_flow_attr *attr)
{
	if (qp->qp_type != IBV_QPT_RAW_PACKET || attr->flags & IBV_FLOW_ATTR_FLAGS_EGRESS)
		return deny_flow(EOPNOTSUPP, "only what a raw packet QP receives can be steered");
	if (attr->comp_mask || attr->flags & ~IBV_FLOW_ATTR_FLAGS_DONT_TRAP ||
	    (unsigned int)attr->type > IBV_FLOW_ATTR_SNIFFER)
		return deny_flow(EOPNOTSUPP, "its comp_mask, flags or type are unknown");
	if (attr->port != 1)
		return deny_flow(EINVAL, "there is no port %u, only port 1", attr->port);
	rule->type = (uint8_t)attr->type;
	rule->priority = attr->priority;
	rule->passes_on = attr->flags || attr->type == IBV_FLOW_ATTR_SNIFFER;
	if (attr->type == IBV_FLOW_ATTR_MC_DEFAULT)
		rule->value.dmac[0] = rule->mask.dmac[0] = 1;
	return attr->type == IBV_FLOW_ATTR_NORMAL ? read_specs(rule, qp->context, attr) : 0;
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	struct steering_rule rule = { .totals = NULL };
	int err = read_rule(&rule, qp, attr);
	struct flow *flow = err ? null_with(err) : flow_create(on(qp->context), to_qp(qp), &rule);

	return SHOW(flow, struct ibv_flow, .context = qp->context, .handle = flow->object.serial);
}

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

void flow_set_ops(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->ibv_destroy_flow = destroy_flow;
	verbs->create_counters = create_counters;
	verbs->destroy_counters = destroy_counters;
	verbs->attach_counters_point_flow = attach_point;
	verbs->read_counters = read_counters;
}
