/*
 * Two hosts, on two leaves and two spines. Each has two LIDs, which lead over different spines.
 * This file plays the subnet manager, and the kernel that carries the link's datagrams.
 */
#include "subnet.h"

#include "engine/engine.h"
#include "engine/migration.h"
#include "engine/qp.h"
#include "faults.h"
#include "link/subnet/carriage.h"
#include "parties.h"

#define SEEDS_PER_RUN 4
#define HOSTS 2
#define LEAF(host) (FIRST_SWITCH + (host)-1)
#define SPINE(index) (FIRST_SWITCH + HOSTS + (index))
#define LID(host, bits) ((uint16_t)(2 * (host) + (bits)))
#define WIRE_ROOM 512
#define MAX_LOSSES 3
#define RED 0x11

static struct node {
	struct engine engine;
	struct counters counters;
	struct link_sink sink;
	struct party party;
	uint32_t posted, completed, failed, migrations;
	struct subnet_link subnet;
	struct udp_link udp;
} nodes[HOSTS + 1];

static struct {
	struct carried {
		uint32_t host, size;
		uint8_t bytes[sizeof(struct carriage) + MAX_HEADER_SIZE + MIN_MTU + 2 * ICRC_SIZE];
	} queue[WIRE_ROOM];
	uint32_t first, count, losses;
} wire;

#define for_both_hosts(node) for (struct node *node = nodes + 1; node <= nodes + HOSTS; node++)

static void collect(struct udp_link *udp)
{
	wire.count += udp->batch.packets;
	udp->batch.packets = udp->batch.bytes = 0;
	require(wire.count < WIRE_ROOM, "subnet: the wire is full");
}

uint8_t *__wrap_udp_reserve_bytes(struct udp_link *udp, const struct route *route, uint32_t lane_id,
				  uint32_t size);
uint8_t *__wrap_udp_reserve_bytes(struct udp_link *udp, const struct route *route, uint32_t lane_id,
				  uint32_t size)
{
	(void)lane_id;
	collect(udp);

	struct carried *next = &wire.queue[(wire.first + wire.count) % WIRE_ROOM];

	next->host = lab_host_at(&route->dgid);
	next->size = size;
	return next->bytes;
}

static bool take_packet(struct link_sink *sink, const struct packet *packet)
{
	return engine_receive(&container_of(sink, struct node, sink)->engine, packet);
}

static void note_event(struct qp *qp, enum ibv_event_type event)
{
	if (event == IBV_EVENT_QP_LAST_WQE_REACHED)
		return;
	require(event == IBV_EVENT_PATH_MIG, "subnet: QP %#x has event %d", qp_number(qp), event);
	container_of(qp, struct node, party.qp)->migrations++;
}

static struct node *enter(struct node *node)
{
	lab_host = (uint32_t)(node - nodes);
	node->engine.now = world.now;
	return node;
}

static struct node *peer_of(const struct node *node)
{
	return nodes + 1 + (node == nodes + 1);
}

/* `spines` is the one that each value of the path bits leads over. */
static void route_over(const uint32_t spines[2])
{
	for (uint32_t host = 1; host <= HOSTS; host++) {
		for (uint32_t bits = 0; bits < 2; bits++) {
			uint16_t lid = LID(host, bits);

			fabric_switch(lab_fabrics, LEAF(host))->exits[lid] = 1 + 1;
			fabric_switch(lab_fabrics, LEAF(3 - host))->exits[lid] =
				(uint8_t)(1 + 2 + spines[bits]);
			fabric_switch(lab_fabrics, SPINE(spines[bits]))->exits[lid] =
				(uint8_t)(1 + host);
		}
	}
}

static void manage(void)
{
	lab->infiniband = lab_fabrics->infiniband = true;
	for (uint32_t i = 0; i < lab_fabrics->switches; i++) {
		memset(lab_fabrics->switch_tables[i].exits, 0, LID(HOSTS + 1, 0));
		lab_fabrics->switch_tables[i].unicast_top = LID(HOSTS, 1);
	}
	for (uint32_t host = 1; host <= HOSTS; host++)
		fabric_end_port(lab_fabrics, host)->settings =
			(struct port_settings){ .lid = LID(host, 0), .lmc = 1 };
	route_over((uint32_t[]){ 0, 1 });
}

/* Returns the QP's P_Key. Its port has the default one too, and at times the peer's partition. */
static uint16_t open_node(struct node *node, bool in_partitions)
{
	static const uint16_t keys[] = { PKEY_FULL_MEMBER | RED, PKEY_FULL_MEMBER | RED, RED,
					 PKEY_FULL_MEMBER | (RED + 1) };
	uint16_t *pkeys = subnet_tables(0)->functions->pkeys;

	memset(node, 0, offsetof(struct node, udp.batch.buffer));
	pkeys[0] = DEFAULT_PKEY;
	pkeys[1] = in_partitions ? ANY_OF(keys) : DEFAULT_PKEY;
	pkeys[2] = one_in(2) ? PKEY_FULL_MEMBER | RED : 0;
	engine_init(&node->engine, lab_host, &node->counters);
	node->engine.port.pkeys = pkeys;
	node->sink.packet = take_packet;
	udp_init(&node->udp, &node->sink, &node->counters, 0);
	subnet_init(&node->subnet, &node->udp, 0);
	engine_set_link(&node->engine, LINK_SUBNET, &node->subnet.link);
	party_open(&node->party, &node->engine, lab_host);
	node->party.qp.raise = note_event;
	return pkeys[1];
}

static void connect_node(struct node *node, struct ibv_qp_attr attr, bool arms)
{
	struct route route = subnet_route(0), alternate = route;
	uint32_t peer = 3 - lab_host;

	route.dlid = LID(peer, 0);
	alternate.dlid = LID(peer, 1);
	alternate.slid = 1;
	attr.dest_qp_num = qp_number(&nodes[peer].party.qp);
	attr.pkey_index = attr.alt_pkey_index = 1;
	attr.alt_timeout = attr.timeout;
	attr.path_mig_state = IBV_MIG_REARM;
	qp_modify(&node->party.qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT, &route);
	migration_modify(&node->party.qp, &attr, arms ? IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE : 0,
			 &alternate);
}

/* Each host has its own half of the places, at both ends. */
static void post_one(struct node *node, bool arrives)
{
	struct party *own = &node->party, *peer = &peer_of(node)->party;
	uint32_t place = (lab_host - 1) * REQUESTS + node->posted++,
		 length = between(1, PLACE_SIZE);
	bool reads = one_in(2);
	struct send_wqe *wqe = party_post(own, reads ? WQE_READ : WQE_WRITE, place, length);

	wqe->remote.rkey = peer->region.key;
	wqe->remote.va = (uint64_t)place * PLACE_SIZE;
	if (arrives)
		memcpy((reads ? own : peer)->wanted[place], (reads ? peer : own)->memory[place],
		       length);
	engine_doorbell(&own->qp);
}

static void deliver_one(void)
{
	struct carried carried = wire.queue[wire.first];
	struct node *node = enter(&nodes[carried.host]);

	wire.first = (wire.first + 1) % WIRE_ROOM;
	wire.count--;
	if (wire.losses < MAX_LOSSES && one_in(40)) {
		wire.losses++;
		return;
	}
	subnet_take_datagram(&node->subnet, carried.bytes, carried.size, carried.size);
	collect(&node->udp);
}

/* Returns when it has something to do. */
static nanos run_node(struct node *node, uint32_t requests, bool arrives)
{
	struct engine *engine = &enter(node)->engine;

	if (node->posted < requests && one_in(4))
		post_one(node, arrives);
	timers_run(&engine->timers, world.now);
	engine_transmit(engine);
	collect(&node->udp);
	for (struct cqe cqe; party_take(&node->party, &cqe); node->completed++)
		node->failed += cqe.wc.status != IBV_WC_SUCCESS;
	if (node->posted < requests || engine_has_work(engine) ||
	    timers_due(&engine->timers, world.now))
		return world.now;
	return list_empty(&engine->timers.running) ? NEVER : engine->timers.next;
}

/* Runs until each host has made so many requests and all is quiet, or until the deadline. */
static void run(uint32_t requests, bool arrives, nanos deadline)
{
	for (int steps = 0; world.now < deadline; steps++) {
		nanos next = NEVER;

		require(steps < 100000, "subnet: the hosts make no progress");
		if (wire.count)
			deliver_one();
		for_both_hosts(node) {
			nanos own = run_node(node, requests, arrives);

			next = MIN(next, own);
		}
		if (!wire.count && next == NEVER)
			return;
		world.now = wire.count ? world.now + MICROSECOND
				       : MIN(MAX(next, world.now + 1), deadline);
	}
}

/* One host may be silent meanwhile, and must then follow its peer to the other path. */
static void lose_first_spine(bool arms)
{
	if (one_in(2))
		nodes[2].completed = nodes[2].posted = REQUESTS;
	run(REQUESTS, true, world.now + any_scale(1, 100 * MICROSECOND));
	fabric_block(lab_fabrics, fabric_port(lab_fabrics, SPINE(0), between(1, HOSTS)), BLOCK_CUT,
		     true);
	if (!arms) {
		run(REQUESTS, true, world.now + any_scale(1, 30 * MILLISECOND));
		route_over((uint32_t[]){ 1, 1 });
	}
	run(REQUESTS, true, NEVER);
	/* Neither has to, if all had crossed before the cut. */
	require(nodes[1].migrations == nodes[2].migrations && nodes[1].migrations <= arms,
		"subnet: the hosts have migrated %u and %u times", nodes[1].migrations,
		nodes[2].migrations);
}

void subnet_simulate(void)
{
	if (world.seed % SEEDS_PER_RUN)
		return;

	bool in_partitions = one_in(2), arms = one_in(2);
	uint16_t keys[HOSTS + 1] = { 0 };

	wire.count = wire.losses = 0;
	parties_begin(QP_RC);
	lab_enter_fabric(HOSTS, HOSTS, 2);
	manage();
	for_both_hosts(node)
		keys[node - nodes] = open_node(enter(node), in_partitions);

	struct ibv_qp_attr attr = party_attributes();
	bool arrives = (keys[1] | PKEY_FULL_MEMBER) == (keys[2] | PKEY_FULL_MEMBER) &&
		       (keys[1] | keys[2]) & PKEY_FULL_MEMBER;

	for_both_hosts(node)
		connect_node(enter(node), attr, arms);
	run(2, arrives, NEVER);
	if (arrives)
		lose_first_spine(arms);
	for_both_hosts(node) {
		require(node->completed == node->posted &&
				node->failed == (arrives ? 0 : node->posted) &&
				arrives == !node->counters.value[COUNT_BAD_PKEY],
			"subnet: with the P_Keys %#x and %#x, %u of host %td's %u requests have failed",
			keys[1], keys[2], node->failed, node - nodes, node->posted);
		party_check_memory(&node->party);
		qp_detach(&enter(node)->party.qp);
		collect(&node->udp);
	}
	lab->infiniband = false;
	lab = NULL;
	lab_host = 0;
}
