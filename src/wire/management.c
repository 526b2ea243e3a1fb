/* Answers the subnet and performance management queries that a port serves itself. */
#include "wire/management.h"

#include <infiniband/verbs.h>

#include "base/identity.h"
#include "wire/bytes.h"
#include "wire/port_attributes.h"

#define HAS_EXTENDED_COUNTERS 0x200
#define HAS_XMIT_WAIT 0x1000
#define THE_PORT 1

/* In bytes from the start of their attribute. */
enum {
	CLASS_AT_CAPABILITIES = 2,
	CLASS_AT_RESPONSE_TIME = 7,

	COUNTERS_AT_SELECT = 2,
	COUNTERS_AT_VALUES = 4,
	COUNTERS_AT_SELECT_2 = 18,     /* only in PortCounters */
	COUNTERS_AT_UNICAST_XMIT = 40, /* these two only in PortCountersExtended */
	COUNTERS_AT_UNICAST_RCV = 48,
};

static void describe_node(uint8_t *data, const struct port_facts *facts)
{
	data[AT_BASE_VERSION] = data[AT_CLASS_VERSION] = 1;
	data[NODE_AT_TYPE] = IBV_NODE_CA;
	data[NODE_AT_PORT_COUNT] = 1;
	put64(data + NODE_AT_SYSTEM_GUID, facts->guid);
	put64(data + NODE_AT_GUID, facts->guid);
	put64(data + NODE_AT_PORT_GUID, facts->guid);
	put16(data + NODE_AT_PKEY_COUNT, 1);
	put16(data + NODE_AT_DEVICE_ID, VENDOR_PART_ID);
	data[NODE_AT_LOCAL_PORT] = THE_PORT;
	put24(data + NODE_AT_VENDOR, VENDOR_ID);
}

static void describe_port(uint8_t *data, const struct port_facts *facts)
{
	/* EDR is an extended speed, which a port reports beside QDR. */
	enum {
		SPEED_EXTENDED_EDR = 2,
		ONE_VIRTUAL_LANE = 1
	};

	put64(data + PORT_AT_GID_PREFIX, SUBNET_PREFIX);
	put16(data + PORT_AT_LID, facts->lid);
	put16(data + PORT_AT_SM_LID, SM_LID);
	put32(data + PORT_AT_CAPABILITIES, INFINIBAND_CAPABILITIES);
	data[PORT_AT_LOCAL_PORT] = THE_PORT;
	data[PORT_AT_WIDTH_ENABLED] = PORT_WIDTH_4X;
	data[PORT_AT_WIDTH_SUPPORTED] = PORT_WIDTH_4X;
	data[PORT_AT_WIDTH_ACTIVE] = PORT_WIDTH_4X;
	data[PORT_AT_SPEED_AND_STATE] =
		PORT_SPEED_QDR << 4 | (facts->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	data[PORT_AT_PHYSICAL_STATES] =
		(facts->active ? PORT_PHYS_LINK_UP : PORT_PHYS_DISABLED) << 4 | PORT_PHYS_POLLING;
	data[PORT_AT_SPEEDS] = PORT_SPEED_QDR << 4 | PORT_SPEED_QDR;
	data[PORT_AT_NEIGHBOUR_MTU] = IBV_MTU_4096 << 4;
	data[PORT_AT_VL_CAPACITY] = data[PORT_AT_OPERATIONAL_VLS] = ONE_VIRTUAL_LANE << 4;
	data[PORT_AT_MTU_CAPACITY] = IBV_MTU_4096;
	put16(data + PORT_AT_PKEY_VIOLATIONS,
	      (uint32_t)MIN(facts->counters.value[COUNT_BAD_PKEY], UINT16_MAX));
	put16(data + PORT_AT_QKEY_VIOLATIONS,
	      (uint32_t)MIN(facts->counters.value[COUNT_BAD_QKEY], UINT16_MAX));
	data[PORT_AT_GUID_COUNT] = 1;
	data[PORT_AT_SUBNET_TIMEOUT] = data[PORT_AT_RESPONSE_TIME] = RESPONSE_TIME;
	data[PORT_AT_EXTENDED_SPEEDS] = SPEED_EXTENDED_EDR << 4 | SPEED_EXTENDED_EDR;
	data[PORT_AT_EXTENDED_SPEED_ENABLED] = SPEED_EXTENDED_EDR;
}

static uint16_t answer_subnet(uint8_t *mad, const struct port_facts *facts)
{
	uint16_t attribute = get16(mad + MAD_ATTRIBUTE);
	/* PortInfo's upper bits only ask for the extended speeds. */
	uint32_t modifier = get32(mad + MAD_MODIFIER) & 0xffff;
	uint8_t *data = mad + MAD_DATA;

	if (mad[MAD_METHOD] != METHOD_GET)
		return STATUS_UNSUPPORTED;
	memset(data, 0, SUBNET_DATA_SIZE);
	switch (attribute) {
	case NODE_DESCRIPTION:
		memcpy(data, NODE_DESCRIPTION_TEXT, sizeof(NODE_DESCRIPTION_TEXT));
		return 0;
	case NODE_INFO:
		describe_node(data, facts);
		return 0;
	case PORT_INFO:
		describe_port(data, facts);
		return modifier > THE_PORT ? STATUS_BAD_VALUE : 0;
	case GUID_INFO:
		put64(data, facts->guid);
		return modifier ? STATUS_BAD_VALUE : 0;
	case PKEY_TABLE:
		put16(data, DEFAULT_PKEY);
		return modifier ? STATUS_BAD_VALUE : 0;
	default:
		return STATUS_UNSUPPORTED;
	}
}

/* Where a counter lies in an attribute, and the bit of CounterSelect that clears it. */
struct counter_field {
	uint8_t at, size, select, counter;
};

static const struct counter_field narrow_fields[] = {
	{ 8, 2, 3, COUNT_RCV_ERRORS },	  { 14, 2, 6, COUNT_XMIT_DISCARDS },
	{ 17, 1, 8, COUNT_BAD_PKEY },	  { 24, 4, 12, COUNT_XMIT_BYTES },
	{ 28, 4, 13, COUNT_RCV_BYTES },	  { 32, 4, 14, COUNT_XMIT_PACKETS },
	{ 36, 4, 15, COUNT_RCV_PACKETS }, { 7, 1, 2, COUNT_LINK_DOWNED },
	{ 12, 2, 5, COUNT_RELAY_ERRORS }, { 22, 2, 11, COUNT_VL15_DROPPED },
	{ 40, 4, 16, COUNT_XMIT_WAIT },	  { 0 },
};

static const struct counter_field wide_fields[] = {
	{ 8, 8, 0, COUNT_XMIT_BYTES },
	{ 16, 8, 1, COUNT_RCV_BYTES },
	{ 24, 8, 2, COUNT_XMIT_PACKETS },
	{ 32, 8, 3, COUNT_RCV_PACKETS },
	{ 56, 8, 6, COUNT_MULTICAST_XMIT },
	{ 64, 8, 7, COUNT_MULTICAST_RCV },
	{ 0 },
};

/* A counter that is too large for its field sticks at the top. */
static void put_counters(uint8_t *data, const struct counter_field *field,
			 struct counters *counters, uint32_t clear)
{
	for (; field->size; field++) {
		if (clear >> field->select & 1)
			counters->value[field->counter] = 0;

		uint64_t value = MIN(counter_shown(counters, field->counter),
				     UINT64_MAX >> (64 - 8 * field->size));

		for (int i = field->size; i--; value >>= 8)
			data[field->at + i] = (uint8_t)value;
	}
}

static void put_unicast(uint8_t *data, const uint64_t *value)
{
	put64(data + COUNTERS_AT_UNICAST_XMIT,
	      value[COUNT_XMIT_PACKETS] -
		      MIN(value[COUNT_MULTICAST_XMIT], value[COUNT_XMIT_PACKETS]));
	put64(data + COUNTERS_AT_UNICAST_RCV,
	      value[COUNT_RCV_PACKETS] - MIN(value[COUNT_MULTICAST_RCV], value[COUNT_RCV_PACKETS]));
}

static uint16_t answer_performance(uint8_t *mad, struct port_facts *facts)
{
	uint16_t attribute = get16(mad + MAD_ATTRIBUTE);
	bool set = mad[MAD_METHOD] == METHOD_SET, wide = attribute == PORT_COUNTERS_EXTENDED;
	uint8_t *data = mad + MAD_DATA;

	if (attribute == CLASS_PORT_INFO && !set) {
		memset(data, 0, MAD_SIZE - MAD_DATA);
		data[AT_BASE_VERSION] = data[AT_CLASS_VERSION] = 1;
		put16(data + CLASS_AT_CAPABILITIES, HAS_EXTENDED_COUNTERS | HAS_XMIT_WAIT);
		data[CLASS_AT_RESPONSE_TIME] = RESPONSE_TIME;
		return 0;
	}
	if ((attribute != PORT_COUNTERS && !wide) || (set && !facts->may_set))
		return STATUS_UNSUPPORTED;
	if (data[COUNTERS_AT_PORT] > facts->last_port)
		return STATUS_BAD_VALUE;

	uint32_t selected = get16(data + COUNTERS_AT_SELECT) | (uint32_t)data[COUNTERS_AT_SELECT_2]
								       << 16;

	memset(data + COUNTERS_AT_VALUES, 0, MAD_SIZE - MAD_DATA - COUNTERS_AT_VALUES);
	put_counters(data, wide ? wide_fields : narrow_fields, &facts->counters,
		     set ? selected : 0);
	if (wide)
		put_unicast(data, facts->counters.value);
	return 0;
}

void mad_make_response(uint8_t mad[MAD_SIZE], uint16_t status)
{
	mad[MAD_METHOD] = METHOD_GET | METHOD_RESPONSE;
	put16(mad + MAD_STATUS,
	      status | (mad[MAD_CLASS] == CLASS_SUBNET_DIRECTED ? STATUS_RETURNING : 0));
}

bool management_comes_first(const uint8_t mad[MAD_SIZE])
{
	if (!mad_is_get_or_set(mad))
		return false;
	/* That one is a question for the subnet manager itself. */
	if (class_is_subnet(mad[MAD_CLASS]))
		return get16(mad + MAD_ATTRIBUTE) != SM_INFO;
	return mad[MAD_CLASS] == CLASS_PERFORMANCE;
}

bool management_answer(uint8_t mad[MAD_SIZE], struct port_facts *facts)
{
	uint8_t class = mad[MAD_CLASS];
	uint16_t status = STATUS_UNSUPPORTED;

	if (!mad_is_get_or_set(mad))
		return false;
	if (management_serves(class) && mad[MAD_CLASS_VERSION] != 1)
		status = STATUS_BAD_VERSION;
	else if (management_serves(class))
		status = class == CLASS_PERFORMANCE ? answer_performance(mad, facts)
						    : answer_subnet(mad, facts);
	mad_make_response(mad, status);
	return true;
}
