/* Builds a fabric, and keeps the two ends of each link in step. */
#include "fabric/model.h"

#include <stdio.h>

#include "base/identity.h"
#include "wire/packet.h"

#define OWN_GUIDS ((uint64_t)VENDOR_ID << 40)
#define SWITCH_GUIDS (OWN_GUIDS | 0x10000)
#define SWITCH_PART_ID 2

static uint32_t add_node(struct fabric *fabric, uint32_t node, uint32_t port_count, uint64_t guid)
{
	uint32_t first = MAX(fabric->ports_used, 1);

	if (first + port_count >= MAX_FABRIC_PORTS)
		return 0;
	fabric->ports_used = first + port_count + 1;
	fabric->nodes[node] = (struct fabric_node){ .guid = guid,
						    .port_guid = guid,
						    .system_guid = guid,
						    .vendor = VENDOR_ID,
						    .part = node_is_switch(node) ? SWITCH_PART_ID
										 : VENDOR_PART_ID,
						    .first_port = (uint16_t)first,
						    .port_count = (uint8_t)port_count };
	for (uint32_t number = 0; number <= port_count; number++)
		fabric->ports[first + number] = (struct fabric_port){ .node = (uint16_t)node,
								      .number = (uint8_t)number,
								      .width = PORT_WIDTH_4X,
								      .speed = PORT_SPEED_EDR,
								      .state = IBV_PORT_DOWN };
	return node;
}

uint32_t fabric_add_host(struct fabric *fabric)
{
	uint32_t node = fabric->hosts + 1;

	if (node > MAX_FABRIC_HOSTS || !add_node(fabric, node, 1, OWN_GUIDS | node))
		return 0;
	snprintf(fabric->nodes[node].label, NODE_LABEL_SIZE, "node%u", node);
	return ++fabric->hosts;
}

uint32_t fabric_add_switch(struct fabric *fabric, const char *name, uint32_t port_count)
{
	uint32_t node = FIRST_SWITCH + fabric->switches;

	if (fabric->switches == MAX_SWITCHES || port_count > MAX_SWITCH_PORTS ||
	    !add_node(fabric, node, port_count, SWITCH_GUIDS | (fabric->switches + 1)))
		return 0;
	snprintf(fabric->nodes[node].name, sizeof(fabric->nodes[node].name), "%s", name);
	snprintf(fabric->nodes[node].label, NODE_LABEL_SIZE, "%.*s", NODE_LABEL_SIZE - 1, name);
	fabric->switches++;
	return node;
}

void fabric_connect(struct fabric *fabric, uint16_t one, uint16_t other)
{
	fabric->ports[one].peer = other;
	fabric->ports[other].peer = one;
}

void fabric_clone(struct fabric *to, const struct fabric *from, uint32_t rail)
{
	memcpy(to, from, offsetof(struct fabric, ports) + from->ports_used * sizeof(*from->ports));
	for (size_t i = 0; i < ARRAY_SIZE(to->nodes); i++) {
		struct fabric_node *node = &to->nodes[i];

		node->guid = device_guid(node->guid, rail);
		node->port_guid = device_guid(node->port_guid, rail);
		node->system_guid = device_guid(node->system_guid, rail);
	}
}

static void change_end(struct fabric *fabric, struct fabric_port *port, bool up)
{
	if (fabric_port_is_up(port) == up)
		return;
	store_relaxed(&port->state, !up			 ? IBV_PORT_DOWN
				    : fabric->infiniband ? IBV_PORT_INIT
							 : IBV_PORT_ACTIVE);
	fabric_count(port, COUNT_LINK_DOWNED, !up);
	atomic_add(&port->downs, !up);
	atomic_add(&fabric->link_changes, 1);
	if (!fabric->infiniband || !node_is_switch(port->node))
		return;
	store_relaxed(&fabric_switch(fabric, port->node)->port_changed, true);
	atomic_add(&fabric_switch(fabric, port->node)->traps, 1);
}

static void set_link(struct fabric *fabric, struct fabric_port *port, bool up)
{
	change_end(fabric, port, up);
	if (port->peer)
		change_end(fabric, &fabric->ports[port->peer], up);
}

static void follow_blocks(struct fabric *fabric, struct fabric_port *port)
{
	bool is_switch_itself = !port->number && node_is_switch(port->node);

	set_link(fabric, port,
		 !load_relaxed(&port->blocks) &&
			 (port->peer ? !load_relaxed(&fabric->ports[port->peer].blocks)
				     : is_switch_itself));
}

void fabric_power_on(struct fabric *fabric, bool infiniband)
{
	fabric->infiniband = infiniband;
	for (uint32_t i = 1; i < fabric->ports_used; i++)
		follow_blocks(fabric, &fabric->ports[i]);
	for (uint32_t host = 1; infiniband && host <= fabric->hosts; host++)
		fabric->host_tables[host].functions[0].pkeys[0] = DEFAULT_PKEY;
	for (uint32_t i = 0; infiniband && i < fabric->switches; i++)
		fabric->switch_tables[i].pkeys[0] = DEFAULT_PKEY;
}

void fabric_block(struct fabric *fabric, struct fabric_port *port, enum block reason, bool on)
{
	if (on)
		atomic_or(&port->blocks, (uint8_t)reason);
	else
		atomic_and(&port->blocks, (uint8_t)~reason);
	follow_blocks(fabric, port);
}

void fabric_retrain(struct fabric *fabric, struct fabric_port *port)
{
	set_link(fabric, port, false);
	follow_blocks(fabric, port);
}

static void forget_settings(struct fabric *fabric, uint32_t node)
{
	memset(fabric_switch(fabric, node), 0, sizeof(struct switch_tables));
	fabric_switch(fabric, node)->pkeys[0] = DEFAULT_PKEY;
	for (uint32_t number = 0; number <= fabric->nodes[node].port_count; number++) {
		uint16_t at = fabric_port_at(fabric, node, number);

		memset(&fabric->ports[at].settings, 0, sizeof(struct port_settings));
		memset(&fabric->lane_tables[at], 0, sizeof(struct lane_tables));
		fabric_block(fabric, &fabric->ports[at], BLOCK_DISABLED, false);
	}
}

void fabric_power_switch(struct fabric *fabric, uint32_t node, bool on)
{
	for (uint32_t number = 0; number <= fabric->nodes[node].port_count; number++)
		fabric_block(fabric, fabric_port(fabric, node, number), BLOCK_OFF, !on);
	if (!on && fabric->infiniband)
		forget_settings(fabric, node);
}
