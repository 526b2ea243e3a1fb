#include "flows.h"

#include "engine/qp.h"
#include "engine/steering.h"
#include "holds.h"
#include "parties.h"
#include "wire/bytes.h"

#define RAW_QPS 3
#define WORK_QUEUES 4
#define TAKERS (RAW_QPS + WORK_QUEUES)
#define RSS_OWNER RAW_QPS /* the owners of rules are the raw QPs, and then the RSS QP */
#define RULES 8
#define FRAMES 24
#define DEPTH 4
#define FRAME_SIZE 160
#define TABLE_SIZE 8

/* Each has a few values, so that rules often match. */
enum field {
	GROUP,
	VLAN,
	NETWORK,
	TRANSPORT,
	SOURCE,
	DESTINATION,
	SOURCE_PORT,
	PORT,
	FIELDS
};
enum {
	NO_IP,
	IPV4,
	IPV6
};
enum {
	NO_PORTS,
	UDP,
	TCP
};

static const uint8_t most[FIELDS] = { 1, 2, IPV6, TCP, 3, 3, 3, 3 };
static const uint16_t ethertypes[] = { [NO_IP] = 0x88b5, [IPV4] = 0x0800, [IPV6] = 0x86dd };
static const uint8_t protocols[] = { [NO_PORTS] = 253, [UDP] = IPPROTO_UDP, [TCP] = IPPROTO_TCP };

struct sent_frame {
	uint8_t field[FIELDS];
	uint8_t bytes[FRAME_SIZE];
	uint32_t length;
	const uint8_t *source, *destination, *ports;
};

static struct {
	struct taker {
		struct qp qp;
		struct cq cq;
		struct cqe cqes[2 * DEPTH];
		uint64_t entries[DEPTH][(sizeof(struct send_wqe) + sizeof(struct ibv_sge)) / 8];
		uint32_t posted, taken;
		bool held;
		const struct rule *by; /* what gives it the frame at hand, or NULL */
	} takers[TAKERS], sender;
	struct rule {
		struct steering_rule real;
		struct flow_totals totals, wanted;
		uint32_t owner, age; /* `age` is 0 while it is not in force */
		bool names[FIELDS];
		uint8_t field[FIELDS];
	} rules[RULES];
	struct qp rss_qp, *table[TABLE_SIZE];
	struct rss rss;
	uint32_t ages, on_wire;
	struct region region;
	struct {
		uint8_t out[FRAME_SIZE], in[TAKERS][DEPTH][FRAME_SIZE];
	} memory;
} run;

static uint8_t wire[FRAME_SIZE];

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	(void)packet;
	*buffer = (struct tx_buffer){ .payload = wire };
}

static void commit(struct link *link, const struct packet *packet)
{
	(void)link;
	run.on_wire = packet->length;
}

static void choose_fields(uint8_t field[FIELDS])
{
	for (int i = 0; i < FIELDS; i++)
		field[i] = (uint8_t)between(0, most[i]);
	if (field[NETWORK] == NO_IP)
		field[TRANSPORT] = NO_PORTS;
}

static uint32_t address_size(const uint8_t field[FIELDS])
{
	return field[NETWORK] == IPV4 ? 4 : 16;
}

/* Of an address, only the first byte is ever matched. The rest is random, for the hash. */
static uint8_t *write_ip(struct sent_frame *frame, uint8_t *ip)
{
	bool v4 = frame->field[NETWORK] == IPV4;
	uint8_t *source = ip + (v4 ? 12 : 8), *destination = source + address_size(frame->field);

	ip[0] = v4 ? 0x45 : 0x60;
	ip[v4 ? 9 : 6] = protocols[frame->field[TRANSPORT]];
	if (v4)
		put16(ip + 6, 0); /* it is no fragment */
	source[0] = frame->field[SOURCE];
	destination[0] = frame->field[DESTINATION];
	frame->source = source;
	frame->destination = destination;
	return destination + address_size(frame->field);
}

static void invent_frame(struct sent_frame *frame)
{
	const uint8_t *field = frame->field;
	uint8_t *at = frame->bytes + 2 * MAC_SIZE;

	choose_fields(frame->field);
	random_bytes(frame->bytes, FRAME_SIZE);
	frame->length = between(80, FRAME_SIZE);
	frame->bytes[0] = (frame->bytes[0] & 0xfe) | field[GROUP];
	if (field[VLAN]) {
		put16(at, 0x8100);
		put16(at + 2, field[VLAN]);
		at += 4;
	}
	put16(at, ethertypes[field[NETWORK]]);
	if (field[NETWORK] == NO_IP)
		return;
	frame->ports = at = write_ip(frame, at + 2);
	put16(at, field[SOURCE_PORT]);
	put16(at + 2, field[PORT]);
	at[12] = 5 << 4; /* the words in a TCP header */
}

static void name_fields(struct rule *rule)
{
	struct flow_key *value = &rule->real.value, *mask = &rule->real.mask;
	const uint8_t *field = rule->field;
	bool *names = rule->names;

#define MATCH(name, member, bits, number) \
	(names[name] ? (void)(mask->member = (bits), value->member = (number)) : (void)0)
	MATCH(GROUP, dmac[0], 1, field[GROUP]);
	MATCH(VLAN, vlan_tag, htobe16(VLAN_ID_MASK), htobe16(field[VLAN]));
	MATCH(NETWORK, ethertype, UINT16_MAX, htobe16(ethertypes[field[NETWORK]]));
	MATCH(TRANSPORT, protocol, UINT8_MAX, protocols[field[TRANSPORT]]);
	MATCH(SOURCE, source[0], UINT8_MAX, field[SOURCE]);
	MATCH(DESTINATION, destination[0], UINT8_MAX, field[DESTINATION]);
	MATCH(SOURCE_PORT, source_port, UINT16_MAX, htobe16(field[SOURCE_PORT]));
	MATCH(PORT, destination_port, UINT16_MAX, htobe16(field[PORT]));
#undef MATCH
}

/* As in a verb's specifications, a field of a header comes with that header's type. */
static void choose_match(struct rule *rule)
{
	bool *names = rule->names;

	choose_fields(rule->field);
	for (int i = 0; i < FIELDS; i++)
		names[i] = one_in(8) && (i <= NETWORK || rule->field[NETWORK] != NO_IP) &&
			   (i < SOURCE_PORT || rule->field[TRANSPORT] != NO_PORTS);
	names[TRANSPORT] |= names[SOURCE_PORT] || names[PORT];
	names[NETWORK] |= names[TRANSPORT] || names[SOURCE] || names[DESTINATION];
}

static void add_rule(struct rule *rule)
{
	struct steering_rule *real = &rule->real;

	*rule = (struct rule){ .owner = one_in(3) ? RSS_OWNER : between(0, RAW_QPS - 1) };
	rule->age = ++run.ages;
	real->qp = rule->owner == RSS_OWNER ? &run.rss_qp : &run.takers[rule->owner].qp;
	real->type =
		(uint8_t)(one_in(2) ? IBV_FLOW_ATTR_NORMAL : between(0, IBV_FLOW_ATTR_SNIFFER));
	real->priority = one_in(8) ? UINT16_MAX : (uint16_t)between(0, 2);
	real->passes_on = real->type == IBV_FLOW_ATTR_SNIFFER || one_in(4);
	if (real->type == IBV_FLOW_ATTR_NORMAL) {
		choose_match(rule);
		real->drops = one_in(6);
		real->tag = between(0, UINT32_MAX);
		real->totals = one_in(2) ? &rule->totals : NULL;
	}
	if (real->type == IBV_FLOW_ATTR_MC_DEFAULT) {
		rule->names[GROUP] = true;
		rule->field[GROUP] = 1;
	}
	name_fields(rule);
	steering_add(&engines[1], real);
}

static void change_a_rule(void)
{
	struct rule *rule = &ANY_OF(run.rules);

	if (rule->age) {
		list_remove(&rule->real.node);
		rule->age = 0;
	}
	if (!one_in(4))
		add_rule(rule);
}

static bool matches(const struct rule *rule, const struct sent_frame *frame)
{
	for (int i = 0; i < FIELDS; i++)
		if (rule->names[i] && rule->field[i] != frame->field[i])
			return false;
	return rule->age;
}

static bool outranks(const struct rule *a, const struct rule *b)
{
	static const uint8_t order[] = { IBV_FLOW_ATTR_SNIFFER, IBV_FLOW_ATTR_NORMAL,
					 IBV_FLOW_ATTR_MC_DEFAULT, IBV_FLOW_ATTR_ALL_DEFAULT };
	const uint8_t *type = order;

	if (a->real.type == b->real.type)
		return a->real.priority < b->real.priority;
	while (*type != a->real.type && *type != b->real.type)
		type++;
	return *type == a->real.type;
}

/* A rule applies to a frame that it matches, unless one that outranks it keeps the frame. */
static bool applies(const struct rule *rule, const struct sent_frame *frame)
{
	for (const struct rule *other = run.rules; other < run.rules + RULES; other++)
		if (matches(other, frame) && !other->real.passes_on && outranks(other, rule))
			return false;
	return matches(rule, frame);
}

/* The Toeplitz hash, bit by bit, as its specification has it. */
static uint32_t hash_of(const struct sent_frame *frame)
{
	const uint8_t *field = frame->field, *secret = run.rss.secret;
	bool v4 = field[NETWORK] == IPV4, tcp = field[TRANSPORT] == TCP;
	uint32_t ip = field[NETWORK] == NO_IP ? 0 : run.rss.fields;
	uint32_t ports = field[TRANSPORT] == NO_PORTS ? 0 : run.rss.fields;
	uint32_t hash = 0, window = get32(secret);
	uint8_t input[36], *end = input;

	if (ip & (v4 ? IBV_RX_HASH_SRC_IPV4 : IBV_RX_HASH_SRC_IPV6))
		end = mempcpy(end, frame->source, address_size(field));
	if (ip & (v4 ? IBV_RX_HASH_DST_IPV4 : IBV_RX_HASH_DST_IPV6))
		end = mempcpy(end, frame->destination, address_size(field));
	if (ports & (tcp ? IBV_RX_HASH_SRC_PORT_TCP : IBV_RX_HASH_SRC_PORT_UDP))
		end = mempcpy(end, frame->ports, 2);
	if (ports & (tcp ? IBV_RX_HASH_DST_PORT_TCP : IBV_RX_HASH_DST_PORT_UDP))
		end = mempcpy(end, frame->ports + 2, 2);
	for (long bit = 0; bit < 8 * (end - input); bit++) {
		hash ^= input[bit / 8] >> (7 - bit % 8) & 1 ? window : 0;
		window = window << 1 | (secret[4 + bit / 8] >> (7 - bit % 8) & 1);
	}
	return hash;
}

/* Of one QP's rules that apply, the highest decides, and among equals the oldest. */
static void predict(const struct sent_frame *frame)
{
	const struct rule *deciding[RSS_OWNER + 1] = { 0 };

	for (struct rule *rule = run.rules; rule < run.rules + RULES; rule++) {
		const struct rule *rival = deciding[rule->owner];

		if (!applies(rule, frame))
			continue;
		rule->wanted.packets += !!rule->real.totals;
		rule->wanted.bytes += rule->real.totals ? frame->length : 0;
		if (!rival || outranks(rule, rival) ||
		    (!outranks(rival, rule) && rule->age < rival->age))
			deciding[rule->owner] = rule;
	}
	for (uint32_t i = 0; i < TAKERS; i++)
		run.takers[i].by = i < RAW_QPS ? deciding[i] : NULL;
	container_of(run.table[hash_of(frame) % run.rss.size], struct taker, qp)->by =
		deciding[RSS_OWNER];
}

static struct ibv_sge sge_at(const uint8_t *bytes, uint32_t length)
{
	return (struct ibv_sge){ .addr = (uintptr_t)bytes - run.region.base,
				 .length = length,
				 .lkey = run.region.key };
}

static void send_frame(const struct sent_frame *frame)
{
	struct qp *qp = &run.sender.qp;
	struct send_wqe *wqe = wq_at(&qp->sq, qp->sq.head++);

	memcpy(run.memory.out, frame->bytes, frame->length);
	*wqe = (struct send_wqe){
		.op = WQE_SEND, .flags = WQE_SIGNALLED, .num_sge = 1, .length = frame->length
	};
	wqe->sge[0] = sge_at(run.memory.out, frame->length);
	run.on_wire = 0;
	engine_doorbell(qp);

	const struct cqe *cqe = cq_peek(&run.sender.cq);

	require(cqe && !cqe->wc.status && run.on_wire == frame->length,
		"flows: a frame was not sent");
	cq_pop(&run.sender.cq, cqe);
	steering_receive(
		&engines[1],
		&(struct packet){ .payload = wire, .length = run.on_wire, .opcode = OPCODE_RAW });
	totals.frames++;
}

static void check_taker(struct taker *taker, const struct sent_frame *frame)
{
	const struct cqe *cqe = cq_peek(&taker->cq);
	uint32_t index = (uint32_t)(taker - run.takers), macs = 2 * MAC_SIZE;
	uint32_t due =
		taker->by && !taker->by->real.drops && !taker->held && taker->taken < taker->posted;
	uint32_t cut = taker->qp.strips_vlan && frame->field[VLAN] ? 4 : 0;
	const uint8_t *seen = run.memory.in[index][taker->taken % DEPTH];

	require(cq_count(&taker->cq) == due, "flows: queue %u gets a frame %u times, and not %u",
		index, cq_count(&taker->cq), due);
	if (!cqe)
		return;
	require(!cqe->wc.status && cqe->wc.wr_id == taker->taken &&
			cqe->wc.byte_len == frame->length - cut &&
			!memcmp(seen, frame->bytes, macs) &&
			!memcmp(seen + macs, frame->bytes + macs + cut, frame->length - macs - cut),
		"flows: queue %u gets a frame that is not as it was sent", index);
	require(cqe->wc.imm_data == taker->by->real.tag && cqe->vlan_tag == frame->field[VLAN],
		"flows: queue %u gets a frame with the wrong flow tag or VLAN", index);
	taker->taken++;
	cq_pop(&taker->cq, cqe);
}

static void tend(struct taker *taker)
{
	struct qp *qp = &taker->qp;

	if (taker->posted - taker->taken < DEPTH && !one_in(3)) {
		struct recv_wqe *wqe = wq_at(&qp->rq, qp->rq.head++);

		*wqe = (struct recv_wqe){ .wr_id = taker->posted,
					  .num_sge = 1,
					  .length = FRAME_SIZE };
		wqe->sge[0] = sge_at(run.memory.in[taker - run.takers][taker->posted++ % DEPTH],
				     FRAME_SIZE);
	}
	if (one_in(taker->held ? 3 : 30)) {
		(taker->held ? engine_release : engine_hold)(qp);
		taker->held = !taker->held;
	}
}

static void unexpected_event(struct qp *qp, enum ibv_event_type event)
{
	fail("flows: QP %#x has event %d", qp_number(qp), event);
}

static void open_queue(struct taker *taker, enum qp_kind kind, struct engine *engine,
		       uint32_t index)
{
	struct work_queue queue = { .entries = (char *)taker->entries,
				    .stride = sizeof(taker->entries[0]),
				    .depth = DEPTH,
				    .max_sge = 1 };
	struct qp *qp = &taker->qp;

	cq_init(&taker->cq, taker->cqes, ARRAY_SIZE(taker->cqes) - 1);
	*qp = (struct qp){ .who = { .table = &party_keys, .pd = &run },
			   .kind = kind,
			   .raise = unexpected_event,
			   .strips_vlan = one_in(2) };
	*(taker == &run.sender ? &qp->sq : &qp->rq) = queue;
	*(taker == &run.sender ? &qp->send_cq : &qp->recv_cq) = &taker->cq.sink;
	qp_attach(engine, qp, index);
	qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE, NULL);
}

static void open_rss(void)
{
	random_bytes(run.rss.secret, RSS_KEY_SIZE);
	run.rss.fields = one_in(2) ? RSS_FIELDS : (uint32_t)random_bits() & RSS_FIELDS;
	run.rss.size = TABLE_SIZE >> between(0, 3);
	run.rss.queues = run.table;
	for (uint32_t i = 0; i < TABLE_SIZE; i++)
		run.table[i] = &run.takers[between(RAW_QPS, TAKERS - 1)].qp;
	run.rss_qp = (struct qp){ .kind = QP_RSS, .rss = &run.rss };
	qp_attach(&engines[1], &run.rss_qp, TAKERS);
}

static void open_all(void)
{
	static const struct link_ops ops = { .reserve = reserve, .commit = commit };
	static const struct link_caps caps = { .delivery = DELIVERY_BY_ACKS,
					       .segment = FRAME_SIZE };
	static struct link link = { .ops = &ops, .caps = &caps };
	static struct gates gates;

	memset(&run, 0, sizeof(run));
	run.region = (struct region){ .key = 1 << KEY_TAG_BITS,
				      .access = IBV_ACCESS_LOCAL_WRITE,
				      .pd = &run,
				      .length = sizeof(run.memory),
				      .base = (uintptr_t)&run.memory,
				      .is_private = true };
	*key_place(&party_keys, run.region.key) = &run.region;
	parties_begin(QP_RAW);
	for (int i = 0; i < 2; i++) {
		engines[i].gates = NULL;
		engines[i].port.mtu = IBV_MTU_1024;
		engines[i].links[LINK_FRAMES] = &link;
	}
	gates.packet_store = holds_new_store(0);
	engines[1].gates = &gates;
	open_queue(&run.sender, QP_RAW, &engines[0], 0);
	for (uint32_t i = 0; i < TAKERS; i++)
		open_queue(&run.takers[i], i < RAW_QPS ? QP_RAW : QP_WORK_QUEUE, &engines[1], i);
	open_rss();
}

void flows_simulate(void)
{
	open_all();
	for (uint32_t changes = between(1, 2 * RULES); changes; changes--)
		change_a_rule();
	for (int i = 0; i < FRAMES; i++) {
		struct sent_frame frame = { 0 };

		if (one_in(3))
			change_a_rule();
		for (struct taker *taker = run.takers; taker < run.takers + TAKERS; taker++)
			tend(taker);
		invent_frame(&frame);
		predict(&frame);
		send_frame(&frame);
		for (struct taker *taker = run.takers; taker < run.takers + TAKERS; taker++)
			check_taker(taker, &frame);
		for (const struct rule *rule = run.rules; rule < run.rules + RULES; rule++)
			require(!memcmp(&rule->totals, &rule->wanted, sizeof(rule->wanted)),
				"flows: the counters of rule %td are wrong", rule - run.rules);
	}
}
