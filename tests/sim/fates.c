#include "fates.h"

#include <stdio.h>

#include "faults.h"

#define PACKETS 40
#define RULES 3
#define HOSTS 3
#define WIRE_OVERHEAD 58		    /* the bytes that a link carries beside a payload */
#define OVERTAKING_WAIT (500 * MICROSECOND) /* the longest that a reordered packet waits */
/* Timers are looked at late by this much, for each one that is going. */
#define TIMER_SLACK (PACKETS * (nanos)200)
#define LONGEST_BACKLOG (4 * MILLISECOND)

enum {
	PLAIN_SEND,
	PLAIN_WRITE,
	ANY_KIND
};

static struct {
	struct rule {
		enum fault_action action;
		uint32_t kind, nth, seen; /* `nth` is 0 for every packet */
		nanos delay;
	} rules[RULES];
	struct sent {
		uint32_t length, to;
		uint32_t copies, left; /* how many must leave, and how many have */
		bool damaged, was_damaged;
		bool may_vanish; /* the port went down before it had left */
		bool in_line;	 /* no rule moves it, so it keeps its place */
		nanos earliest, latest;
	} packets[PACKETS];
	uint32_t rule_count, count, last_left;
	uint32_t newest_in_line[HOSTS + 1]; /* plus 1, by receiver */
	struct link_shape shapes[HOSTS + 1];
	nanos busy_until[HOSTS + 1]; /* host 1 sends, and the others receive */
	bool shaped, squeezed, refused;
	nanos full_until;
	struct port_state port;
} run;

static struct filter filter;
static struct filter_stage stage;
static struct timers timers;
static struct list waiters;
static uint8_t pattern[PACKETS + MAX_MTU], staged[MAX_MTU];

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	(void)packet;
	if (run.squeezed && world.now >= run.full_until && one_in(6))
		run.full_until = world.now + any_scale(MICROSECOND, 200 * MICROSECOND);
	*buffer = (struct tx_buffer){ .payload = world.now < run.full_until ? NULL : staged,
				      .waiters = &waiters };
}

static void commit(struct link *link, const struct packet *packet)
{
	uint32_t number = run.last_left = packet->psn;
	struct sent *sent = &run.packets[number];

	(void)link;
	require(!run.port.forced_down, "filter: packet %u leaves a port that is down", number);
	require(sent->left++ < sent->copies, "filter: packet %u leaves more than %u times", number,
		sent->copies);
	require(packet->length == sent->length && !memcmp(staged, pattern + number, sent->length) &&
			packet->route->dgid.s6_addr[15] == sent->to,
		"filter: packet %u has changed", number);
	require(world.now >= sent->earliest, "filter: packet %u leaves too early", number);
	require(world.now <= sent->latest || run.squeezed, "filter: packet %u leaves too late",
		number);
	/* A duplicate that finds the link full may fall behind. */
	if (!sent->in_line || sent->left > 1 || (run.squeezed && !run.shaped))
		return;
	require(number >= run.newest_in_line[sent->to], "filter: packet %u was overtaken", number);
	run.newest_in_line[sent->to] = number + 1;
}

static void damage(struct link *link)
{
	struct sent *sent = &run.packets[run.last_left];

	(void)link;
	require(sent->damaged && sent->left == 1, "filter: packet %u is damaged for no reason",
		run.last_left);
	sent->was_damaged = true;
}

static void resume(struct link_sink *sink, struct list *senders)
{
	(void)sink;
	(void)senders;
	run.refused = false;
}

static void invent_rules(struct fault_rules *rules)
{
	static const char *const names[] = { [FAULT_LOSS] = "loss",
					     [FAULT_REORDER] = "reorder",
					     [FAULT_DUPLICATE] = "duplicate",
					     [FAULT_CORRUPT] = "corrupt" };
	static const char *const kinds[] = { "@send", "@write", "" };
	char text[256] = "seed=1", problem[FAULT_PROBLEM_SIZE];

	run.rule_count = between(0, RULES);
	for (struct rule *rule = run.rules; rule < run.rules + run.rule_count; rule++) {
		char action[32], when[16] = "100%";

		rule->action = between(FAULT_LOSS, FAULT_DELAY);
		rule->kind = between(PLAIN_SEND, ANY_KIND);
		rule->nth = one_in(3) ? 0 : between(1, PACKETS / 2);
		if (rule->action == FAULT_DELAY) {
			rule->delay = any_scale(1, 2000) * MICROSECOND;
			snprintf(action, sizeof(action),
				 "delay=%uus:", (unsigned int)(rule->delay / MICROSECOND));
		} else {
			snprintf(action, sizeof(action), "%s=", names[rule->action]);
		}
		if (rule->nth)
			snprintf(when, sizeof(when), "%uth", rule->nth);
		snprintf(text + strlen(text), sizeof(text) - strlen(text), ",%s%s%s", action, when,
			 kinds[rule->kind]);
	}
	trace("--fault %s", text);
	require(fault_rules_parse(rules, text, problem), "%s", problem);
}

static struct in6_addr address_of(uint32_t host)
{
	return gid_from_ipv4((uint8_t[]){ 198, 18, 0, (uint8_t)host });
}

static void shape_links(void)
{
	lab_enter(HOSTS);
	for (uint32_t host = 1; host <= HOSTS; host++) {
		struct link_shape *shape = &run.shapes[host];

		shape->rate = one_in(3) ? 0 : any_scale(10000000, 100000000000);
		shape->delay = shape->rate && one_in(2) ? 0 : any_scale(100, 5 * MILLISECOND);
		shape->loss = one_in(12) ? ALWAYS : 0;
		lab_shape(host, 1, *shape);
	}
}

/* When the packet's last bit has passed this host's link. */
static nanos cross(uint32_t host, uint32_t length)
{
	uint64_t rate = run.shapes[host].rate;
	nanos *busy = &run.busy_until[host];

	*busy = MAX(*busy, world.now) + (rate ? (length + WIRE_OVERHEAD) * 8 * SECOND / rate : 0);
	return *busy;
}

static void predict(struct sent *sent, uint32_t kind)
{
	bool struck[FAULT_ACTIONS] = { [FAULT_LOSS] =
					       run.shapes[1].loss || run.shapes[sent->to].loss };
	nanos delay = 0;

	if (run.port.forced_down)
		return;
	for (struct rule *rule = run.rules; rule < run.rules + run.rule_count; rule++) {
		if ((rule->kind != ANY_KIND && rule->kind != kind) ||
		    (rule->nth && ++rule->seen != rule->nth))
			continue;
		struck[rule->action] = true;
		delay += rule->delay;
	}
	if (struck[FAULT_LOSS])
		return;
	require(MAX(run.busy_until[1], run.busy_until[sent->to]) <= world.now + LONGEST_BACKLOG ||
			list_empty(&filter.in_flight),
		"filter: a link takes a packet, though it has a long backlog");

	nanos sent_at = cross(1, sent->length), received_at = cross(sent->to, sent->length);

	sent->copies = 1 + struck[FAULT_DUPLICATE];
	sent->damaged = struck[FAULT_CORRUPT];
	sent->in_line = !delay && !struck[FAULT_REORDER];
	sent->earliest = MAX(sent_at, received_at) + delay +
			 MAX(run.shapes[1].delay, run.shapes[sent->to].delay);
	sent->latest = sent->earliest + TIMER_SLACK + (struck[FAULT_REORDER] ? OVERTAKING_WAIT : 0);
}

static void send_next(void)
{
	struct sent *sent = &run.packets[run.count];
	uint32_t kind = between(PLAIN_SEND, PLAIN_WRITE);
	struct route route = { .sgid = address_of(1), .link = LINK_UDP };
	struct tx_buffer buffer;

	sent->length = (uint32_t)any_scale(1, MAX_MTU);
	sent->to = between(2, HOSTS);
	route.dgid = address_of(sent->to);

	struct packet packet = { .route = &route,
				 .length = sent->length,
				 .opcode = kind == PLAIN_SEND ? OP_SEND_ONLY : OP_WRITE_ONLY,
				 .psn = run.count };

	link_reserve(&stage.link, &packet, &buffer);
	run.refused = !buffer.payload && buffer.waiters == &filter.waiters;
	if (!buffer.payload)
		return;
	memcpy(buffer.payload, pattern + run.count++, sent->length);
	predict(sent, kind);
	link_commit(&stage.link, &packet);
	totals.filtered_packets++;
}

static nanos next_timer(void)
{
	return list_empty(&timers.running) ? NEVER : MAX(timers.next, world.now);
}

static void pass_time(nanos until)
{
	for (timers_run(&timers, world.now); next_timer() <= until && next_timer() != NEVER;
	     timers_run(&timers, world.now))
		world.now = next_timer();
	if (until != NEVER)
		world.now = until;
}

static void switch_port(void)
{
	run.port.forced_down = !run.port.forced_down;
	for (struct sent *sent = run.packets; sent < run.packets + run.count; sent++)
		sent->may_vanish |= sent->left < sent->copies;
}

static void open_filter(void)
{
	static const struct link_ops ops = { .reserve = reserve,
					     .commit = commit,
					     .damage = damage };
	static const struct link_caps caps = { .delivery = DELIVERY_BY_ACKS };
	static struct link link = { .ops = &ops, .caps = &caps };
	static struct link_sink sink = { .resume = resume };
	static struct fault_rules rules;
	static struct counters counters;
	static struct dice dice;

	invent_rules(&rules);
	dice = (struct dice){ 0 };
	timers_init(&timers);
	memset(&filter, 0, offsetof(struct filter, payload));
	filter.rules = &rules;
	filter.dice = &dice;
	filter.port = &run.port;
	filter.timers = &timers;
	filter.counters = &counters;
	filter.sink = &sink;
	require(filter_init(&filter), "the simulator is out of memory");
	stage_init(&stage, &filter, &link);
}

void fates_simulate(void)
{
	uint32_t down_rarity = one_in(3) ? 10 : 0;
	nanos longest_gap = any_scale(100, MILLISECOND);

	memset(&run, 0, sizeof(run));
	random_bytes(pattern, sizeof(pattern));
	run.squeezed = one_in(3);
	run.shaped = one_in(2);
	if (run.shaped)
		shape_links();
	open_filter();
	while (run.count < PACKETS) {
		if (one_in(down_rarity))
			switch_port();
		send_next();
		pass_time(world.now + (one_in(2) ? 0 : any_scale(1, longest_gap)));
		while (run.refused) {
			require(next_timer() != NEVER, "filter: a sender is never resumed");
			pass_time(next_timer());
		}
		world.now = run.squeezed ? MAX(world.now, run.full_until) : world.now;
	}
	pass_time(NEVER);
	for (const struct sent *sent = run.packets; sent < run.packets + PACKETS; sent++)
		require(sent->may_vanish ||
				(sent->left == sent->copies && sent->was_damaged == sent->damaged),
			"filter: packet %td has left %u times of %u, damaged %d for %d",
			sent - run.packets, sent->left, sent->copies, sent->was_damaged,
			sent->damaged);
	filter_destroy(&filter);
	lab = NULL;
}
