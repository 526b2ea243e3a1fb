#include "faults.h"

#include <stdio.h>

#include "device/wiring.h"
#include "fabric/ecmp.h"
#include "fabric/leaf_spine.h"

/* Above the sum of what the rules and a slow link's backlog can add to a packet's way. */
#define LONGEST_DELAY (50 * MILLISECOND)

static struct host_faults {
	struct filter *filter; /* a lane's, or `own` */
	struct fault_rules rules;
	struct dice dice;
	nanos down_until;
	struct filter_stage stage;
	struct filter own;
} of_hosts[MAX_HOSTS];

static nanos faults_until;
static uint32_t down_rarity;

static struct host_faults *faults_of(const struct host *host)
{
	return &of_hosts[host - cluster.hosts];
}

static void invent_rules(struct fault_rules *rules)
{
	static const char *const actions[] = { "loss=",	   "reorder=",	  "duplicate=",
					       "corrupt=", "delay=30us:", "delay=3ms:" };
	static const char *const kinds[] = {
		"",	 "",	 "",	 "",	    "@send",	      "@write",
		"@read", "@ack", "@nak", "@atomic", "@read-response", "@atomic-response"
	};
	char text[256], problem[FAULT_PROBLEM_SIZE];
	int at = snprintf(text, sizeof(text), "seed=%u", between(0, UINT32_MAX));

	for (uint32_t count = between(1, 4); count; count--) {
		const char *action = ANY_OF(actions);
		uint32_t number = (uint32_t)any_scale(1, 30);
		const char *unit = one_in(4) ? "th" : "%";

		at += snprintf(text + at, sizeof(text) - (size_t)at, ",%s%u%s%s", action, number,
			       unit, ANY_OF(kinds));
	}
	trace("--fault %s", text);
	require(fault_rules_parse(rules, text, problem), "%s", problem);
}

void lab_enter_fabric(uint32_t hosts, uint32_t leaves, uint32_t spines)
{
	static struct lab_state state = { .rails = 1, .shaped = true };
	static struct fabric fabric;

	lab = &state;
	lab->hosts = hosts;
	lab_fabrics = memset(&fabric, 0, offsetof(struct fabric, nodes));
	require(fabric_build_leaf_spine(&fabric, hosts, leaves, spines), "the fabric is too large");
	fabric_power_on(&fabric, false);
	ecmp_find_routes(&fabric);
}

void lab_enter(uint32_t hosts)
{
	lab_enter_fabric(hosts, 1, 0);
	lab_fabrics->flat = true;
}

void lab_shape(uint32_t node, uint32_t number, struct link_shape shape)
{
	struct fabric_port *port = fabric_port(lab_fabrics, node, number);

	port->shape = lab_fabrics->ports[port->peer].shape = shape;
}

/* The hosts are on a flat rail, or each has a leaf of its own. */
static void shape_links(void)
{
	if (one_in(2)) {
		lab_enter(cluster.host_count);
	} else {
		lab_enter_fabric(cluster.host_count, cluster.host_count, 2);
		lab_fabrics->lossy = one_in(2) ? UINT64_MAX : 0;
	}
	for (struct fabric_port *port = lab_fabrics->ports;
	     port < lab_fabrics->ports + lab_fabrics->ports_used; port++) {
		struct link_shape shape;

		if (!port->peer || lab_fabrics->ports[port->peer].node < port->node)
			continue;
		shape.rate = one_in(3) ? 0 : any_scale(50000000, 10000000000);
		shape.delay = one_in(2) ? 0 : any_scale(MICROSECOND, 2 * MILLISECOND);
		shape.loss = one_in(2) ? 0 : ALWAYS / between(10, 300);
		lab_shape(port->node, port->number, shape);
	}
}

static void set_port(struct host *host, bool down)
{
	struct port_state port = host->engine->port;

	port.forced_down = down;
	if (cluster.in_memory)
		lane_set_port(host->process.lane, port);
	else
		host->engine->port = port;
}

static void put_filter_in(struct host *host)
{
	struct host_faults *faults = faults_of(host);
	struct engine *engine = host->engine;

	memset(faults, 0, offsetof(struct host_faults, own.payload));
	invent_rules(&faults->rules);
	faults->filter = cluster.in_memory ? &host->process.lane->filter : &faults->own;
	faults->filter->rules = &faults->rules;
	faults->filter->dice = &faults->dice;
	if (!cluster.in_memory) {
		faults->own.port = &engine->port;
		faults->own.timers = &engine->timers;
		faults->own.counters = engine->counters;
		faults->own.sink = &host->sink;
		stage_init(&faults->stage, &faults->own, &host->port.link);
		engine_set_link(engine, LINK_UDP, &faults->stage.link);
	}
	require(filter_init(faults->filter), "the simulator is out of memory");
	set_port(host, false);
}

nanos faults_begin(void)
{
	if (!cluster.filtered)
		return 0;
	for_each_host(host)
		put_filter_in(host);
	if (!cluster.in_memory && !one_in(3))
		shape_links();
	down_rarity = one_in(2) ? 0 : (uint32_t)any_scale(30, 1000);
	faults_until = world.now + any_scale(4 * MILLISECOND, SECOND);
	return faults_until + LONGEST_DELAY;
}

void faults_run(void)
{
	if (!cluster.filtered)
		return;
	if (world.now >= faults_until)
		lab = NULL;
	for_each_host(host) {
		struct host_faults *faults = faults_of(host);

		if (world.now >= faults_until) {
			faults->rules.count = 0;
			faults->down_until = 0;
		} else if (one_in(down_rarity)) {
			faults->down_until = world.now + any_scale(MICROSECOND, 20 * MILLISECOND);
			totals.ports_down++;
		}

		bool down = world.now < faults->down_until;

		if (down != host->engine->port.forced_down)
			set_port(host, down);
	}
}

bool faults_quiet(void)
{
	for_each_host(host) {
		const struct filter *filter = faults_of(host)->filter;

		if (cluster.filtered &&
		    (!list_empty(&filter->delayed) || !list_empty(&filter->due) ||
		     !list_empty(&filter->in_flight)))
			return false;
	}
	return true;
}

void faults_end(void)
{
	faults_until = 0;
	faults_run();
	for_each_host(host)
		if (cluster.filtered && !cluster.in_memory)
			filter_destroy(&faults_of(host)->own);
}
