/* One function for each attribute. Each takes a Set's data if there is any, and then fills it in.
 */
#include "fabric/sma.h"

#include "wire/bytes.h"
#include "wire/port_attributes.h"

#define SMP_AT_KEY 24
#define LIDS_PER_BLOCK 64
#define GROUPS_PER_BLOCK 32
#define PORT_STATE_CHANGED 4
#define LIFE_TIME_SHIFT 3
#define LEVEL_WITH_HIDDEN_KEY 1

enum {
	SWITCH_AT_UNICAST_CAPACITY = 0,
	SWITCH_AT_MULTICAST_CAPACITY = 4,
	SWITCH_AT_UNICAST_TOP = 6,
	SWITCH_AT_LIFE_TIME = 11,
};

/* A request, as each attribute's function gets it. They return a status. */
struct request {
	const struct sma *sma;
	const struct fabric_node *node;
	struct switch_tables *tables; /* NULL on a host */
	uint32_t modifier;
	const uint8_t *given; /* NULL for a Get */
	uint8_t *data;	      /* zeroed */
	bool knows_key;
};

/* A host takes 0 for its one port. Returns NULL if the node has no such port. */
static struct fabric_port *port_named(const struct sma *sma, uint32_t number)
{
	if (number > sma->fabric->nodes[sma->node].port_count)
		return NULL;
	return fabric_port(sma->fabric, sma->node, node_is_switch(sma->node) ? number : 1);
}

static uint16_t node_description(const struct request *request)
{
	const char *text = request->tables ? request->node->name : request->sma->description;

	memcpy(request->data, text, strnlen(text, SUBNET_DATA_SIZE));
	return request->given ? STATUS_UNSUPPORTED : 0;
}

static uint16_t node_info(const struct request *request)
{
	const struct fabric_node *node = request->node;
	const struct sma *sma = request->sma;
	uint8_t *data = request->data;

	data[AT_BASE_VERSION] = data[AT_CLASS_VERSION] = 1;
	data[NODE_AT_TYPE] = request->tables ? IBV_NODE_SWITCH : IBV_NODE_CA;
	data[NODE_AT_PORT_COUNT] = node->port_count;
	put64(data + NODE_AT_SYSTEM_GUID, node->system_guid);
	put64(data + NODE_AT_GUID, sma->function ? sma->node_guid : node->guid);
	put64(data + NODE_AT_PORT_GUID, sma->function ? sma->port_guid : node->port_guid);
	put16(data + NODE_AT_PKEY_COUNT, MAX_PKEYS);
	put16(data + NODE_AT_DEVICE_ID, node->part);
	data[NODE_AT_LOCAL_PORT] = sma->query.entry;
	put24(data + NODE_AT_VENDOR, node->vendor);
	return request->given ? STATUS_UNSUPPORTED : 0;
}

static uint16_t switch_info(const struct request *request)
{
	struct switch_tables *tables = request->tables;
	const uint8_t *given = request->given;
	bool is_bad = given && get16(given + SWITCH_AT_UNICAST_TOP) >= MULTICAST_LID;

	if (given && !is_bad) {
		store_relaxed(&tables->unicast_top, get16(given + SWITCH_AT_UNICAST_TOP));
		store_relaxed(&tables->life_time, given[SWITCH_AT_LIFE_TIME] >> LIFE_TIME_SHIFT);
		if (given[SWITCH_AT_LIFE_TIME] & PORT_STATE_CHANGED)
			store_fenced(&tables->port_changed, false);
	}
	put16(request->data + SWITCH_AT_UNICAST_CAPACITY, MULTICAST_LID);
	put16(request->data + SWITCH_AT_MULTICAST_CAPACITY, MAX_FABRIC_GROUPS);
	put16(request->data + SWITCH_AT_UNICAST_TOP, load_relaxed(&tables->unicast_top));
	request->data[SWITCH_AT_LIFE_TIME] =
		(uint8_t)(load_relaxed(&tables->life_time) << LIFE_TIME_SHIFT |
			  (load_relaxed(&tables->port_changed) ? PORT_STATE_CHANGED : 0));
	return is_bad ? STATUS_BAD_VALUE : 0;
}

static uint16_t guid_info(const struct request *request)
{
	const struct sma *sma = request->sma;

	if (request->modifier)
		return STATUS_BAD_VALUE;
	put64(request->data, sma->function ? sma->port_guid : request->node->port_guid);
	for (size_t i = 1; i < PORT_GUIDS && !request->tables && !sma->function; i++) {
		uint64_t *alias = &sma->fabric->host_tables[sma->node].aliases[i];

		if (request->given)
			store_relaxed(alias, get64(request->given + i * sizeof(*alias)));
		put64(request->data + i * sizeof(*alias), load_relaxed(alias));
	}
	return 0;
}

/* The modifier's top bit only says that the manager knows of extended speeds. */
static uint16_t port_info(const struct request *request)
{
	struct fabric_port *port = port_named(request->sma, request->modifier & INT32_MAX);
	struct port_query query = request->sma->query;

	if (!port)
		return STATUS_BAD_VALUE;

	bool ok = !request->given || port_info_set(request->sma->fabric, port, request->given);

	query.shows_key = request->knows_key;
	port_info_build(request->data, port, &query);
	return ok ? 0 : STATUS_BAD_VALUE;
}

static void exchange_words(const struct request *request, uint16_t *table)
{
	for (size_t at = 0; at < SUBNET_DATA_SIZE; at += sizeof(*table), table++) {
		if (request->given)
			store_relaxed(table, get16(request->given + at));
		put16(request->data + at, load_relaxed(table));
	}
}

/* The switches enforce no partitions, so only end ports have a table. It is one block long. */
static uint16_t pkey_table(const struct request *request)
{
	const struct sma *sma = request->sma;

	if (request->tables ? request->modifier : request->modifier & UINT16_MAX)
		return STATUS_BAD_VALUE;
	if (request->tables) {
		exchange_words(request, request->tables->pkeys);
		return 0;
	}

	struct host_tables *tables = &sma->fabric->host_tables[sma->node];

	exchange_words(request, tables->functions[sma->function].pkeys);
	if (request->given)
		sma_share_pkeys(tables);
	return 0;
}

static void exchange_bytes(const struct request *request, uint8_t *table, size_t size)
{
	for (size_t at = 0; at < size; at++) {
		if (request->given)
			store_relaxed(&table[at], request->given[at]);
		request->data[at] = load_relaxed(&table[at]);
	}
}

/* NULL if a switch has no such port. A host has one, whatever the modifier says. */
static struct lane_tables *lanes_of(const struct request *request, uint32_t number)
{
	struct fabric *fabric = request->sma->fabric;
	const struct fabric_port *port = port_named(request->sma, request->tables ? number : 1);

	return port ? &fabric->lane_tables[port - fabric->ports] : NULL;
}

static uint16_t sl_to_vl_table(const struct request *request)
{
	struct lane_tables *lanes = lanes_of(request, request->modifier & UINT8_MAX);
	uint32_t entry = request->tables ? request->modifier >> 8 : 0;

	if (!lanes || entry > request->node->port_count)
		return STATUS_BAD_VALUE;
	exchange_bytes(request, lanes->of_level[entry], sizeof(lanes->of_level[entry]));
	return 0;
}

/* Block 1 begins the table of low priority, and block 3 that of high. */
static uint16_t arbitration_table(const struct request *request)
{
	struct lane_tables *lanes = lanes_of(request, request->modifier & UINT16_MAX);
	uint32_t block = request->modifier >> 16;

	if (!lanes || (block != 1 && block != 3))
		return STATUS_BAD_VALUE;
	exchange_bytes(request, lanes->arbitration[block / 2], sizeof(*lanes->arbitration));
	return 0;
}

static uint16_t unicast_table(const struct request *request)
{
	if (request->modifier >= MULTICAST_LID / LIDS_PER_BLOCK)
		return STATUS_BAD_VALUE;

	uint8_t *exits = request->tables->exits + (size_t)request->modifier * LIDS_PER_BLOCK;

	for (int i = 0; i < LIDS_PER_BLOCK; i++) {
		if (request->given)
			store_relaxed(&exits[i], (uint8_t)(request->given[i] + 1));
		request->data[i] = (uint8_t)(load_relaxed(&exits[i]) - 1);
	}
	return 0;
}

/* The modifier's top four bits choose 16 ports, and its lowest nine a block. */
static uint16_t multicast_table(const struct request *request)
{
	uint32_t position = request->modifier >> 28, block = request->modifier & 0x1ff;

	if (block >= MAX_FABRIC_GROUPS / GROUPS_PER_BLOCK ||
	    position > request->node->port_count / 16U)
		return STATUS_BAD_VALUE;
	for (size_t i = 0; i < GROUPS_PER_BLOCK; i++) {
		uint16_t *members =
			&request->tables->groups[(size_t)block * GROUPS_PER_BLOCK + i][position];

		if (request->given)
			store_relaxed(members, get16(request->given + 2 * i));
		put16(request->data + 2 * i, load_relaxed(members));
	}
	return 0;
}

static uint16_t carry_out(const struct request *request, uint16_t attribute)
{
	static const struct {
		uint16_t (*serve)(const struct request *request);
		bool only_switches;
	} attributes[] = {
		[NODE_DESCRIPTION] = { node_description },
		[NODE_INFO] = { node_info },
		[SWITCH_INFO] = { switch_info, true },
		[GUID_INFO] = { guid_info },
		[PORT_INFO] = { port_info },
		[PKEY_TABLE] = { pkey_table },
		[SL_TO_VL_TABLE] = { sl_to_vl_table },
		[ARBITRATION_TABLE] = { arbitration_table },
		[UNICAST_TABLE] = { unicast_table, true },
		[MULTICAST_TABLE] = { multicast_table, true },
	};

	if (attribute >= ARRAY_SIZE(attributes) || !attributes[attribute].serve ||
	    (attributes[attribute].only_switches && !request->tables))
		return STATUS_UNSUPPORTED;
	return attributes[attribute].serve(request);
}

/* A manager that lets a wrong key go unanswered for the lease has died, and the port opens up. */
static bool admits(const struct sma *sma, const uint8_t *mad, bool *knows_key)
{
	struct fabric_port *port = fabric_end_port(sma->fabric, sma->node);
	struct port_settings *settings = &port->settings;
	uint64_t key = load_relaxed(&settings->management_key);
	nanos lease_ends = load_relaxed(&settings->lease_ends);

	if (lease_ends && sma->now >= lease_ends)
		store_relaxed(&settings->key_protection, 0);

	uint8_t level = load_relaxed(&settings->key_protection);

	*knows_key = !key || key == get64(mad + SMP_AT_KEY);
	if (*knows_key)
		store_relaxed(&settings->lease_ends, 0);
	if (*knows_key || (mad[MAD_METHOD] == METHOD_GET && level <= LEVEL_WITH_HIDDEN_KEY)) {
		*knows_key |= !level;
		return true;
	}
	if (load_relaxed(&settings->wrong_keys) < UINT16_MAX)
		atomic_add(&settings->wrong_keys, 1);
	if (!lease_ends && port_key_lease(port))
		store_relaxed(&settings->lease_ends, sma->now + port_key_lease(port));
	return false;
}

bool sma_answer(const struct sma *sma, uint8_t mad[MAD_SIZE])
{
	uint8_t given[SUBNET_DATA_SIZE];
	struct request request = {
		.sma = sma,
		.node = &sma->fabric->nodes[sma->node],
		.tables = node_is_switch(sma->node) ? fabric_switch(sma->fabric, sma->node) : NULL,
		.modifier = get32(mad + MAD_MODIFIER),
		.given = mad[MAD_METHOD] == METHOD_SET ? given : NULL,
		.data = mad + MAD_DATA,
	};

	if (!mad_is_get_or_set(mad) || !admits(sma, mad, &request.knows_key))
		return false;
	memcpy(given, request.data, sizeof(given));
	memset(request.data, 0, sizeof(given));
	mad_make_response(mad, mad[MAD_CLASS_VERSION] == 1
				       ? carry_out(&request, get16(mad + MAD_ATTRIBUTE))
				       : STATUS_BAD_VERSION);
	return true;
}

void sma_finish(const struct sma *sma, const uint8_t request[MAD_SIZE],
		const uint8_t response[MAD_SIZE])
{
	if (request[MAD_METHOD] == METHOD_SET && get16(request + MAD_ATTRIBUTE) == PORT_INFO &&
	    !(get16(response + MAD_STATUS) & ~STATUS_RETURNING))
		port_info_set_link(sma->fabric,
				   port_named(sma, get32(request + MAD_MODIFIER) & INT32_MAX),
				   request + MAD_DATA);
}

void sma_share_pkeys(struct host_tables *tables)
{
	const uint16_t *physical = tables->functions[0].pkeys;

	for (uint32_t number = 1; number < MAX_DEVICES; number++) {
		struct function *function = &tables->functions[number];

		for (uint32_t i = 0; i < MAX_PKEYS && function->partitions[i]; i++) {
			int index = pkey_find(physical, function->partitions[i]);

			store_relaxed(&function->pkeys[i],
				      index < 0 ? 0 : load_relaxed(&physical[index]));
		}
	}
}
