/* Converts between a port of the model and the bytes of its PortInfo. */
#include "fabric/port_info.h"

#include "base/identity.h"
#include "wire/bytes.h"
#include "wire/port_attributes.h"

#define ALL_WIDTHS 255
#define ALL_SPEEDS 15
#define ALL_EXTENDED_SPEEDS 31
#define NO_EXTENDED_SPEED 30
#define REREGISTER 0x80

/* The bits that a Set stores and a Get returns, and that change nothing else. */
static const uint8_t remembered[PORT_INFO_SIZE] = {
	[PORT_AT_KEY_LEASE] = 0xff,	  [PORT_AT_KEY_LEASE + 1] = 0xff,
	[PORT_AT_PHYSICAL_STATES] = 0x0f, [PORT_AT_HIGH_LIMIT] = 0xff,
	[PORT_AT_MTU_CAPACITY] = 0xf0,	  [PORT_AT_QUEUE_LIFE] = 0xff,
	[PORT_AT_SUBNET_TIMEOUT] = 0x1f,  [PORT_AT_ERROR_LIMITS] = 0xff,
};

uint8_t port_subnet_timeout(const struct fabric_port *port)
{
	return port->settings.remembered[PORT_AT_SUBNET_TIMEOUT];
}

uint8_t port_physical_state(const struct fabric_port *port)
{
	if (fabric_port_is_up(port))
		return PORT_PHYS_LINK_UP;
	return load_relaxed(&port->blocks) & (BLOCK_DISABLED | BLOCK_OFF) ? PORT_PHYS_DISABLED
									  : PORT_PHYS_POLLING;
}

uint32_t port_capabilities(const struct fabric_port *port)
{
	uint32_t common = IBV_PORT_TRAP_SUP | IBV_PORT_SL_MAP_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP |
			  IBV_PORT_EXTENDED_SPEEDS_SUP | IBV_PORT_CAP_MASK2_SUP;

	if (node_is_switch(port->node))
		return common;
	return common | IBV_PORT_CM_SUP | IBV_PORT_AUTO_MIGR_SUP | IBV_PORT_CLIENT_REG_SUP |
	       IBV_PORT_CAP_MASK_NOTICE_SUP |
	       (load_relaxed(&port->settings.runs_manager) ? IBV_PORT_SM : 0);
}

static bool is_end_port(const struct fabric_port *port)
{
	return port->number == !node_is_switch(port->node);
}

/* From FDR on, a speed is an extended one, which a port reports beside QDR. FDR10 shows as QDR. */
static uint8_t basic_speed(const struct fabric_port *port)
{
	return (uint8_t)MIN(port->speed, PORT_SPEED_QDR);
}

static uint8_t extended_speed(const struct fabric_port *port)
{
	return (uint8_t)(MIN(port->speed, PORT_SPEED_NDR) / PORT_SPEED_FDR);
}

static void put_link(uint8_t *data, const struct fabric_port *port)
{
	data[PORT_AT_WIDTH_ENABLED] = data[PORT_AT_WIDTH_SUPPORTED] = port->width;
	data[PORT_AT_WIDTH_ACTIVE] = port->width;
	data[PORT_AT_SPEED_AND_STATE] =
		(uint8_t)(basic_speed(port) << 4 | load_relaxed(&port->state));
	data[PORT_AT_PHYSICAL_STATES] =
		(uint8_t)(port_physical_state(port) << 4 |
			  (data[PORT_AT_PHYSICAL_STATES] ? data[PORT_AT_PHYSICAL_STATES]
							 : PORT_PHYS_POLLING));
	data[PORT_AT_SPEEDS] = (uint8_t)(basic_speed(port) << 4 | basic_speed(port));
	data[PORT_AT_EXTENDED_SPEEDS] = (uint8_t)(extended_speed(port) << 4 | extended_speed(port));
	data[PORT_AT_EXTENDED_SPEED_ENABLED] = extended_speed(port);
	data[PORT_AT_NEIGHBOUR_MTU] = (uint8_t)(port_mtu(port) << 4);
	data[PORT_AT_MTU_CAPACITY] |= IBV_MTU_4096;
	data[PORT_AT_VL_CAPACITY] = EIGHT_LANES << 4;
	data[PORT_AT_HIGH_CAPACITY] = data[PORT_AT_LOW_CAPACITY] = ARBITRATION_ENTRIES;
	data[PORT_AT_OPERATIONAL_VLS] = (uint8_t)(port_lanes_code(&port->settings) << 4);
}

static void put_address(uint8_t *data, const struct fabric_port *port,
			const struct port_query *query)
{
	const struct port_settings *settings = &port->settings;

	put64(data + PORT_AT_KEY, query->shows_key ? load_relaxed(&settings->management_key) : 0);
	put64(data + PORT_AT_GID_PREFIX, load_relaxed(&settings->prefix) ?: SUBNET_PREFIX);
	put16(data + PORT_AT_LID, load_relaxed(&settings->lid));
	put16(data + PORT_AT_SM_LID, load_relaxed(&settings->manager_lid));
	put32(data + PORT_AT_CAPABILITIES, port_capabilities(port));
	put16(data + PORT_AT_CAPABILITIES_2, MORE_CAPABILITIES);
	data[PORT_AT_PROTECTION_AND_LMC] = (uint8_t)(load_relaxed(&settings->key_protection) << 6 |
						     load_relaxed(&settings->lmc));
	data[PORT_AT_NEIGHBOUR_MTU] |= load_relaxed(&settings->manager_sl);
	put16(data + PORT_AT_KEY_VIOLATIONS, load_relaxed(&settings->wrong_keys));
	put16(data + PORT_AT_PKEY_VIOLATIONS, (uint32_t)MIN(query->wrong_pkeys, UINT16_MAX));
	put16(data + PORT_AT_QKEY_VIOLATIONS, (uint32_t)MIN(query->wrong_qkeys, UINT16_MAX));
	data[PORT_AT_GUID_COUNT] = node_is_switch(port->node) ? 1 : PORT_GUIDS;
	data[PORT_AT_RESPONSE_TIME] = RESPONSE_TIME;
}

void port_info_build(uint8_t data[PORT_INFO_SIZE], const struct fabric_port *port,
		     const struct port_query *query)
{
	memcpy(data, port->settings.remembered, PORT_INFO_SIZE);
	data[PORT_AT_LOCAL_PORT] = query->entry;
	put_link(data, port);
	if (is_end_port(port))
		put_address(data, port, query);
}

/* A manager may only arm a port that is in INIT, and activate one whose peer is armed too. */
static bool may_enter(const struct fabric *fabric, const struct fabric_port *port, uint8_t wanted)
{
	uint8_t state = load_relaxed(&port->state);

	if (wanted == IBV_PORT_ARMED)
		return state == IBV_PORT_INIT;
	if (wanted == IBV_PORT_ACTIVE)
		return state >= IBV_PORT_ARMED &&
		       (!port->peer ||
			load_relaxed(&fabric->ports[port->peer].state) >= IBV_PORT_ARMED);
	return wanted <= IBV_PORT_DOWN;
}

/* A link has only the width and the speed of its cable, so a manager cannot choose others. */
static bool keeps_rate(const struct fabric_port *port, const uint8_t *data)
{
	uint8_t width = data[PORT_AT_WIDTH_ENABLED], speed = data[PORT_AT_SPEEDS] & ALL_SPEEDS;
	uint8_t extended = data[PORT_AT_EXTENDED_SPEED_ENABLED] & ALL_EXTENDED_SPEEDS;

	return (!width || width & port->width) && (!speed || speed & basic_speed(port)) &&
	       (!extended || !extended_speed(port) ||
		(extended != NO_EXTENDED_SPEED && extended & extended_speed(port)));
}

static bool is_allowed(const struct fabric *fabric, const struct fabric_port *port,
		       const uint8_t *data)
{
	uint8_t state = data[PORT_AT_SPEED_AND_STATE] & 15,
		physical = data[PORT_AT_PHYSICAL_STATES] >> 4;

	if (is_end_port(port) && (get16(data + PORT_AT_LID) >= MULTICAST_LID ||
				  get16(data + PORT_AT_SM_LID) >= MULTICAST_LID))
		return false;
	/* A switch's own port has no link to set. */
	return !port->number ||
	       (may_enter(fabric, port, state) && keeps_rate(port, data) &&
		physical <= PORT_PHYS_DISABLED && (!physical || state <= IBV_PORT_DOWN) &&
		data[PORT_AT_NEIGHBOUR_MTU] >> 4 <= IBV_MTU_4096 &&
		data[PORT_AT_OPERATIONAL_VLS] >> 4 <= EIGHT_LANES);
}

static void take_address(struct port_settings *settings, const uint8_t *data)
{
	store_relaxed(&settings->management_key, get64(data + PORT_AT_KEY));
	store_relaxed(&settings->prefix, get64(data + PORT_AT_GID_PREFIX));
	store_relaxed(&settings->lid, get16(data + PORT_AT_LID));
	store_relaxed(&settings->lmc, data[PORT_AT_PROTECTION_AND_LMC] & 7);
	store_relaxed(&settings->key_protection, data[PORT_AT_PROTECTION_AND_LMC] >> 6);
	store_relaxed(&settings->manager_lid, get16(data + PORT_AT_SM_LID));
	store_relaxed(&settings->manager_sl, data[PORT_AT_NEIGHBOUR_MTU] & 15);
	if (!get16(data + PORT_AT_KEY_VIOLATIONS))
		store_relaxed(&settings->wrong_keys, 0);
	if (data[PORT_AT_SUBNET_TIMEOUT] & REREGISTER)
		atomic_add(&settings->reregistrations, 1);
}

bool port_info_set(struct fabric *fabric, struct fabric_port *port,
		   const uint8_t data[PORT_INFO_SIZE])
{
	struct port_settings *settings = &port->settings;
	uint8_t state = data[PORT_AT_SPEED_AND_STATE] & 15, seen = load_relaxed(&port->state);

	if (!is_allowed(fabric, port, data))
		return false;
	for (int i = 0; i < PORT_INFO_SIZE; i++)
		settings->remembered[i] = data[i] & remembered[i];
	if (is_end_port(port))
		take_address(settings, data);
	if (data[PORT_AT_NEIGHBOUR_MTU] >> 4 && port->number)
		store_relaxed(&settings->mtu, data[PORT_AT_NEIGHBOUR_MTU] >> 4);
	if (data[PORT_AT_OPERATIONAL_VLS] >> 4 && port->number)
		store_relaxed(&settings->operational, data[PORT_AT_OPERATIONAL_VLS] >> 4);
	/* A switch's own port is active once it has an address. */
	if (!port->number)
		state = load_relaxed(&settings->lid) ? IBV_PORT_ACTIVE : 0;
	/* The link may go down meanwhile, and must then stay so. */
	if (state >= IBV_PORT_ARMED && seen > IBV_PORT_DOWN)
		__atomic_compare_exchange_n(&port->state, &seen, state, false, __ATOMIC_SEQ_CST,
					    __ATOMIC_RELAXED);
	return true;
}

void port_info_set_link(struct fabric *fabric, struct fabric_port *port,
			const uint8_t data[PORT_INFO_SIZE])
{
	uint8_t physical = data[PORT_AT_PHYSICAL_STATES] >> 4;

	if (!port->number)
		return;
	if (physical)
		fabric_block(fabric, port, BLOCK_DISABLED, physical == PORT_PHYS_DISABLED);
	if (physical || (data[PORT_AT_SPEED_AND_STATE] & 15) == IBV_PORT_DOWN)
		fabric_retrain(fabric, port);
}

nanos port_key_lease(const struct fabric_port *port)
{
	return get16(port->settings.remembered + PORT_AT_KEY_LEASE) * SECOND;
}
