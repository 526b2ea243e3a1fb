/*
 * Nine hosts on three leaves and two spines. Each flow WRITEs the same 32 KiB without end, and the
 * filter takes its packets across the fabric. One seed in SEEDS_PER_STORY tells one of the stories.
 */
#include "incast.h"

#include <inttypes.h>

#include "engine/engine.h"
#include "engine/qp.h"
#include "fabric/ecmp.h"
#include "fabric/storm.h"
#include "faults.h"
#include "link/filter/filter.h"
#include "parties.h"

#define SEEDS_PER_STORY 50
#define HOSTS 9
#define LEAVES 3
#define SPINE(number) (FIRST_SWITCH + LEAVES + (number)-1)
#define MAX_FLOWS_HERE 16
#define DEPTH 32
#define MESSAGE (PLACES * PLACE_SIZE)
#define INBOX 4096
#define LOSSLESS_DSCP 26
#define LOSSY_DSCP 0
#define SENDERS 4
#define TARGET 9

static struct node {
	struct engine engine;
	struct counters counters;
	struct link link;
	struct link_sink sink;
	struct filter_stage stage;
	struct filter filter;
	nanos away_until; /* it has lost its core */
	uint32_t first, count;
	struct letter {
		struct packet packet;
		struct route route;
	} inbox[INBOX];
} nodes[HOSTS + 1];

static struct flow {
	struct party sender, receiver;
	uint32_t posted, completed;
	uint64_t bytes_before;	    /* at the start of the measurement */
	enum ibv_wc_status failure; /* the first */
} flows[MAX_FLOWS_HERE];

static struct {
	uint32_t flow_count;
	uint64_t rate;
	bool loses_cores, posting;
	bool may_starve; /* one flow may lose every try to a full queue, as on a card */
	nanos measured_for;
} story;

#define for_each_flow(flow) for (struct flow *flow = flows; flow < flows + story.flow_count; flow++)

/* All flows send the same bytes, so a packet in an inbox needs no copy of its own. */
static uint8_t pattern[MAX_MTU], staged[MAX_MTU];

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	(void)packet;
	*buffer = (struct tx_buffer){ .payload = staged };
}

static void commit(struct link *link, const struct packet *packet)
{
	struct node *to = &nodes[lab_host_at(&packet->route->dgid)];
	struct letter *letter = &to->inbox[(to->first + to->count++) % INBOX];

	(void)link;
	require(to->count <= INBOX, "fabric: a host's socket overflows");
	require(packet->length != MAX_MTU || !memcmp(staged, pattern, MAX_MTU),
		"fabric: a payload has changed");
	*letter = (struct letter){ .packet = *packet, .route = *packet->route };
	letter->packet.route = &letter->route;
	letter->packet.payload = pattern;
	letter->packet.mtu_shift = 0;
}

static void resume(struct link_sink *sink, struct list *waiters)
{
	(void)sink;
	engine_resume(waiters);
}

static void open_node(struct node *node)
{
	static const struct link_ops ops = { .reserve = reserve, .commit = commit };
	static const struct link_caps caps = { .delivery = DELIVERY_BY_ACKS,
					       .window = MAX_NETWORK_WINDOW };
	static struct fault_rules no_rules;
	static struct dice dice;

	memset(node, 0, offsetof(struct node, inbox));
	engine_init(&node->engine, (uint32_t)(node - nodes), &node->counters);
	node->engine.congestion = &dcqcn;
	node->engine.now = world.now;
	node->link = (struct link){ .ops = &ops, .caps = &caps };
	node->sink.resume = resume;
	node->filter.rules = &no_rules;
	node->filter.dice = &dice;
	node->filter.timers = &node->engine.timers;
	node->filter.counters = &node->counters;
	node->filter.sink = &node->sink;
	require(filter_init(&node->filter), "the simulator is out of memory");
	stage_init(&node->stage, &node->filter, &node->link);
	engine_set_link(&node->engine, LINK_UDP, &node->stage.link);
}

static void shape_all(uint32_t node, struct link_shape shape)
{
	for (uint32_t number = 1; number <= lab_fabrics->nodes[node].port_count; number++)
		lab_shape(node, number, shape);
}

static void begin(uint32_t spines)
{
	story.flow_count = 0;
	story.rate = any_scale(200000000, 500000000);
	story.loses_cores = one_in(2);
	story.posting = true;
	story.may_starve = false;
	parties_begin(QP_RC);
	random_bytes(pattern, sizeof(pattern));
	lab_enter_fabric(HOSTS, LEAVES, spines);
	lab_fabrics->lossy = ~(1ULL << LOSSLESS_DSCP);
	for (uint32_t host = 1; host <= HOSTS; host++) {
		open_node(&nodes[host]);
		shape_all(host, (struct link_shape){ .rate = story.rate });
	}
	for (uint32_t spine = 1; spine <= spines; spine++)
		shape_all(SPINE(spine), (struct link_shape){ .rate = 4 * story.rate });
}

static void connect_end(struct party *own, const struct party *peer, struct ibv_qp_attr attr,
			uint8_t traffic_class)
{
	struct route route = { .link = LINK_UDP, .traffic_class = traffic_class };

	route.sgid = gid_from_ipv4((uint8_t[]){ 198, 18, 0, (uint8_t)own->qp.engine->lane_id });
	route.dgid = gid_from_ipv4((uint8_t[]){ 198, 18, 0, (uint8_t)peer->qp.engine->lane_id });
	attr.dest_qp_num = qp_number(&peer->qp);
	qp_modify(&own->qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT, &route);
}

static struct flow *add_flow(uint32_t from, uint32_t to, uint8_t dscp, bool ecn)
{
	struct flow *flow = &flows[story.flow_count++];
	uint32_t index = 2 * (16 * story.flow_count + between(0, 7));
	struct ibv_qp_attr attr = party_attributes();

	attr.path_mtu = IBV_MTU_4096;
	attr.timeout = 14;
	flow->posted = flow->completed = 0;
	flow->failure = IBV_WC_SUCCESS;
	party_open(&flow->sender, &nodes[from].engine, index);
	party_open(&flow->receiver, &nodes[to].engine, index + 1);
	flow->sender.qp.srq = NULL;
	for (uint32_t at = 0; at < MESSAGE; at += MAX_MTU)
		memcpy((uint8_t *)flow->sender.memory + at, pattern, MAX_MTU);
	memcpy(flow->receiver.wanted, flow->sender.memory, MESSAGE);
	connect_end(&flow->sender, &flow->receiver, attr, dscp << 2 | (ecn ? ECN_CAPABLE : 0));
	connect_end(&flow->receiver, &flow->sender, attr, dscp << 2 | (ecn ? ECN_CAPABLE : 0));
	return flow;
}

static void keep_busy(struct flow *flow)
{
	for (struct cqe cqe; party_take(&flow->sender, &cqe); flow->completed++)
		if (!flow->failure)
			flow->failure = cqe.wc.status;
	for (; story.posting && !flow->failure && flow->posted - flow->completed < DEPTH;
	     flow->posted++) {
		party_post(&flow->sender, WQE_WRITE, 0, MESSAGE)->remote.rkey =
			flow->receiver.region.key;
		engine_doorbell(&flow->sender.qp);
	}
}

/* Returns when it has something to do. */
static nanos run_node(struct node *node)
{
	struct engine *engine = &node->engine;

	if (world.now < node->away_until)
		return node->away_until;
	engine->now = world.now;
	for (; node->count; node->count--)
		engine_receive(engine, &node->inbox[node->first++ % INBOX].packet);
	timers_run(&engine->timers, world.now);
	for_each_flow(flow)
		if (flow->sender.qp.engine == engine)
			keep_busy(flow);
	while (engine_has_work(engine))
		engine_transmit(engine);
	timers_run(&engine->timers, world.now);
	if (story.loses_cores && one_in(100))
		node->away_until = world.now + any_scale(10 * MICROSECOND, MILLISECOND);
	if (engine_has_work(engine))
		return world.now;
	return list_empty(&engine->timers.running) ? NEVER : engine->timers.next;
}

static void run_for(nanos time)
{
	nanos due[HOSTS + 1] = { 0 };

	for (nanos until = world.now + time; world.now < until;) {
		nanos next = until;

		for (uint32_t host = 1; host <= HOSTS; host++)
			if (nodes[host].count || due[host] <= world.now)
				due[host] = run_node(&nodes[host]);
		for (uint32_t host = 1; host <= HOSTS; host++)
			next = MIN(next, nodes[host].count ? nodes[host].away_until : due[host]);
		world.now = MAX(next, world.now + MICROSECOND);
	}
}

static void measure(nanos time)
{
	for_each_flow(flow)
		flow->bytes_before = flow->receiver.qp.resp.bytes;
	run_for(story.measured_for = time);
}

/* In percent of a host's link, over the last measurement. */
static uint32_t share_of(const struct flow *flow)
{
	return (uint32_t)((flow->receiver.qp.resp.bytes - flow->bytes_before) * 8 * SECOND /
			  story.measured_for * 100 / story.rate);
}

static uint64_t of_hosts(enum counter counter)
{
	uint64_t sum = 0;

	for (uint32_t host = 1; host <= HOSTS; host++)
		sum += nodes[host].counters.value[counter] +
		       fabric_port(lab_fabrics, host, 1)->counters.value[counter];
	return sum;
}

static uint64_t of_switches(enum counter counter)
{
	uint64_t sum = 0;

	for (uint32_t i = 1; i < lab_fabrics->ports_used; i++)
		if (node_is_switch(lab_fabrics->ports[i].node))
			sum += lab_fabrics->ports[i].counters.value[counter];
	return sum;
}

static uint64_t resent(void)
{
	uint64_t sum = 0;

	for_each_flow(flow)
		sum += flow->sender.qp.req.retransmissions;
	return sum;
}

/* Every request must complete, and every byte be right. */
static void end(void)
{
	story.posting = false;
	for_each_flow(flow) {
		for (int tries = 0; tries < 100 && flow->completed != flow->posted; tries++)
			run_for(50 * MILLISECOND);
		if (story.may_starve && flow->failure == IBV_WC_RETRY_EXC_ERR) {
			story.may_starve = false;
			continue;
		}
		require(flow->completed == flow->posted && !flow->failure,
			"fabric: flow %td does not end well", flow - flows);
		party_check_memory(&flow->receiver);
	}
	run_for(100 * MILLISECOND);
	require(of_hosts(COUNT_ECN_MARKED) <= of_switches(COUNT_ECN_MARKED) &&
			of_hosts(COUNT_SWITCH_DISCARDS) == of_switches(COUNT_XMIT_DISCARDS),
		"fabric: the hosts' counters and the switches' disagree");
	totals.marks += of_switches(COUNT_ECN_MARKED);
	totals.pauses += of_switches(COUNT_PAUSES_XMIT);
	totals.discards += of_switches(COUNT_XMIT_DISCARDS);
	for_each_flow(flow) {
		qp_detach(&flow->sender.qp);
		qp_detach(&flow->receiver.qp);
	}
	for (uint32_t host = 1; host <= HOSTS; host++) {
		require(!nodes[host].engine.paced_qps, "fabric: a QP's rate outlives it");
		filter_destroy(&nodes[host].filter);
	}
	lab = NULL;
}

/* Two senders share a leaf, and one is on the target's own. They start one after another. */
static void start_incast(uint8_t dscp, bool ecn)
{
	static const uint32_t senders[SENDERS] = { 1, 2, 4, 7 };

	for (uint32_t i = 0; i < SENDERS; i++) {
		add_flow(senders[i], TARGET, dscp, ecn);
		run_for(any_scale(MICROSECOND, 20 * MILLISECOND));
	}
}

static void require_fair_shares(void)
{
	uint64_t total = 0;

	for_each_flow(flow)
		total += flow->receiver.qp.resp.bytes - flow->bytes_before;
	for_each_flow(flow) {
		uint64_t of_mean = (flow->receiver.qp.resp.bytes - flow->bytes_before) * SENDERS *
				   100 / MAX(total, 1);

		trace("flow %td has %u%% of the link", flow - flows, share_of(flow));
		require(of_mean >= 80 && of_mean <= 120,
			"fabric: flow %td has %" PRIu64 "%% of an equal share", flow - flows,
			of_mean);
	}

	uint64_t used = total * 8 * SECOND / story.measured_for * 100 / story.rate;

	trace("they use %" PRIu64 "%% of it", used);
	require(used >= 85 && used <= 101, "fabric: an incast uses %" PRIu64 "%% of its link",
		used);
	require(!resent() && !of_switches(COUNT_XMIT_DISCARDS),
		"fabric: a lossless class has lost");
}

static void marks_slow_an_incast(void)
{
	begin(2);
	start_incast(LOSSLESS_DSCP, true);
	run_for(300 * MILLISECOND);

	uint64_t waited = of_hosts(COUNT_XMIT_WAIT);

	measure(5 * SECOND / 2);
	require_fair_shares();
	require(of_hosts(COUNT_ECN_MARKED) && of_hosts(COUNT_CNP_HANDLED),
		"fabric: an incast gives no mark or no CNP");
	waited = of_hosts(COUNT_XMIT_WAIT) - waited;
	require(waited * MICROSECOND < SENDERS * story.measured_for / 10,
		"fabric: the senders are paused for %" PRIu64 " us, in spite of DCQCN", waited);

	/* Alone, a flow gets back to the full rate. */
	for (uint32_t i = 1; i < SENDERS; i++)
		flows[i].sender.qp.state = IBV_QPS_SQD;
	run_for(700 * MILLISECOND);
	require(!flows->sender.qp.req.pacer.kbps, "fabric: a flow stays slow after the congestion");
	for (uint32_t i = 1; i < SENDERS; i++) {
		flows[i].sender.qp.state = IBV_QPS_RTS;
		engine_doorbell(&flows[i].sender.qp);
	}
	end();
}

/* With one spine, a flow from the first leaf to the target's neighbour shares its links. */
static void pauses_slow_an_incast_and_a_bystander(void)
{
	begin(1);
	start_incast(LOSSLESS_DSCP, false);
	run_for(30 * MILLISECOND);
	measure(300 * MILLISECOND);
	require_fair_shares();
	require(of_hosts(COUNT_PAUSES_RCV) && of_hosts(COUNT_XMIT_WAIT) &&
			!of_switches(COUNT_ECN_MARKED),
		"fabric: an incast without ECN gives no pause, or gives marks");

	const struct flow *bystander = add_flow(3, TARGET - 1, LOSSLESS_DSCP, false);
	const struct flow *apart = add_flow(5, 6, LOSSLESS_DSCP, false);

	run_for(30 * MILLISECOND);
	measure(100 * MILLISECOND);
	require(share_of(bystander) >= 10 && share_of(bystander) <= 60 && share_of(apart) >= 90,
		"fabric: behind a pause a flow has %u%% of its link, and elsewhere %u%%",
		share_of(bystander), share_of(apart));
	end();
}

static void a_lone_flow_fills_a_slower_link(void)
{
	begin(1);
	shape_all(1, (struct link_shape){ 0 });
	add_flow(1, TARGET, LOSSLESS_DSCP, true);
	run_for(300 * MILLISECOND);
	measure(700 * MILLISECOND);
	trace("it has %u%% of the link", share_of(flows));
	require(share_of(flows) >= 80 && of_hosts(COUNT_CNP_HANDLED),
		"fabric: a lone flow has %u%% of its slowest link", share_of(flows));
	end();
}

static void a_lossy_class_drops_and_resends(void)
{
	bool ecn = one_in(2);

	begin(2);
	story.may_starve = !ecn;
	start_incast(LOSSY_DSCP, ecn);
	run_for(100 * MILLISECOND);
	require(of_switches(COUNT_XMIT_DISCARDS) && resent() && !of_switches(COUNT_PAUSES_XMIT),
		"fabric: a lossy incast is not dropped and resent, or is paused");
	end();
}

static bool crosses(const struct party *from, uint32_t node)
{
	const struct qp *qp = &from->qp;
	struct fabric_path path;

	lab_walk(&qp->route, lab_flow(&qp->route, qp_number(qp), qp->dest_qp), 0, &path);
	return lab_fabrics->ports[path.hops[2]].node == node;
}

static void a_bad_spine_hurts_only_its_flows(void)
{
	uint32_t going = 0, returning = 0;

	begin(2);
	shape_all(SPINE(1), (struct link_shape){ .loss = ALWAYS });
	for (int i = 0; i < MAX_FLOWS_HERE; i++)
		add_flow(1, TARGET, LOSSLESS_DSCP, true);
	run_for(100 * MILLISECOND);
	for_each_flow(flow) {
		bool goes = !crosses(&flow->sender, SPINE(1));
		bool returns = !crosses(&flow->receiver, SPINE(1));

		require(goes == !!flow->receiver.qp.resp.bytes &&
				(goes && returns) == !!flow->completed,
			"fabric: flow %td goes %d and returns %d, but has %u completions",
			flow - flows, goes, returns, flow->completed);
		going += goes;
		returning += returns;
	}
	require(going % MAX_FLOWS_HERE || returning % MAX_FLOWS_HERE,
		"fabric: all flows between two hosts take one spine");

	/* Once it is off, the switches route around it. */
	fabric_power_switch(lab_fabrics, SPINE(1), false);
	ecmp_find_routes(lab_fabrics);
	run_for(400 * MILLISECOND);
	measure(100 * MILLISECOND);
	for_each_flow(flow)
		require(share_of(flow) >= 100 / MAX_FLOWS_HERE / 2,
			"fabric: flow %td has only %u%% of its host's link", flow - flows,
			share_of(flow));
	end();
}

static void a_storm_spreads_in_its_class(void)
{
	struct fabric_port *source;

	begin(1);
	source = fabric_port(lab_fabrics, TARGET, 1);

	const struct flow *victim = add_flow(1, TARGET, LOSSLESS_DSCP, true);
	const struct flow *lossy = add_flow(4, TARGET, LOSSY_DSCP, true);
	const struct flow *bystander = add_flow(2, TARGET - 1, LOSSLESS_DSCP, true);
	const struct flow *apart = add_flow(5, 6, LOSSLESS_DSCP, true);

	run_for(20 * MILLISECOND);
	storm_set(lab_fabrics, source, true, world.now);
	run_for(150 * MILLISECOND);
	measure(30 * MILLISECOND);
	require(!share_of(victim) && !share_of(bystander) && share_of(lossy) >= 50 &&
			share_of(apart) >= 80,
		"fabric: in a storm the flows have %u%%, %u%%, %u%% and %u%%", share_of(victim),
		share_of(bystander), share_of(lossy), share_of(apart));
	storm_set(lab_fabrics, source, false, world.now);
	require(source->counters.value[COUNT_PAUSES_XMIT] >= 180, "fabric: a storm is not counted");
	end();
}

void incast_simulate(void)
{
	static void (*const stories[])(void) = { marks_slow_an_incast,
						 pauses_slow_an_incast_and_a_bystander,
						 a_lossy_class_drops_and_resends,
						 a_bad_spine_hurts_only_its_flows,
						 a_storm_spreads_in_its_class,
						 a_lone_flow_fills_a_slower_link };

	if (world.seed % SEEDS_PER_STORY == 0)
		stories[world.seed / SEEDS_PER_STORY % ARRAY_SIZE(stories)]();
}
