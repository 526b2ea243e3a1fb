/* Checks a datagram for a switch, and hands it to the subnet's agent or to that of the counters. */
#include "fabric/switch_agent.h"

#include "wire/bytes.h"
#include "wire/port_attributes.h"

static bool dropped(struct fabric_port *port, enum counter counter)
{
	fabric_count(port, counter, 1);
	return false;
}

static bool answer_general(struct fabric *fabric, uint32_t node, uint8_t *mad)
{
	uint8_t last = fabric->nodes[node].port_count;
	struct fabric_port *port =
		fabric_port(fabric, node, MIN(mad[MAD_DATA + COUNTERS_AT_PORT], last));
	struct port_facts facts = { .last_port = last, .may_set = true };

	counters_add(&facts.counters, &port->counters);

	struct counters before = facts.counters;
	bool answered = management_answer(mad, &facts);

	for (int i = 0; i < COUNTERS; i++)
		fabric_count(port, i, facts.counters.value[i] - before.value[i]);
	return answered;
}

static bool shares_partition(const struct switch_tables *tables, uint16_t *pkey)
{
	int index = pkey_find(tables->pkeys, *pkey);
	uint16_t theirs = *pkey;

	*pkey = index < 0 ? 0 : load_relaxed(&tables->pkeys[index]);
	return pkey_matches(theirs, *pkey);
}

static struct sma sma_at(struct fabric *fabric, uint16_t entry, nanos now)
{
	return (struct sma){ .fabric = fabric,
			     .node = fabric->ports[entry].node,
			     .query.entry = fabric->ports[entry].number,
			     .now = now };
}

bool switch_answer(struct fabric *fabric, uint16_t entry, uint16_t *pkey, uint8_t mad[MAD_SIZE],
		   nanos now)
{
	struct fabric_port *port = &fabric->ports[entry];
	struct switch_tables *tables = fabric_switch(fabric, port->node);
	struct sma sma = sma_at(fabric, entry, now);

	if (mad[AT_BASE_VERSION] != 1)
		return dropped(port, COUNT_RCV_ERRORS);
	if (!class_is_subnet(mad[MAD_CLASS]) && !shares_partition(tables, pkey))
		return dropped(fabric_end_port(fabric, port->node), COUNT_BAD_PKEY);
	if (!class_is_subnet(mad[MAD_CLASS]))
		return answer_general(fabric, port->node, mad) || dropped(port, COUNT_RCV_ERRORS);
	if (mad[MAD_METHOD] != METHOD_TRAP_REPRESS)
		return sma_answer(&sma, mad) || dropped(port, COUNT_VL15_DROPPED);
	/* A trap's transaction id is the count of the changes that it reports. */
	if ((uint32_t)get64(mad + MAD_TRANSACTION) == load_relaxed(&tables->traps))
		store_relaxed(&tables->repressed, (uint32_t)get64(mad + MAD_TRANSACTION));
	return false;
}

void switch_finish(struct fabric *fabric, uint16_t entry, const uint8_t request[MAD_SIZE],
		   const uint8_t response[MAD_SIZE])
{
	struct sma sma = sma_at(fabric, entry, 0);

	if (class_is_subnet(request[MAD_CLASS]))
		sma_finish(&sma, request, response);
}
