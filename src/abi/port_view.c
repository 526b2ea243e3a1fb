/* Puts a port's state together, from the interfaces or from what a subnet manager has set. */
#include "abi/port_view.h"

#include <stdio.h>

#include "fabric/port_info.h"

void port_view_in_subnet(struct port_view *view, uint32_t device)
{
	const struct fabric_port *port = subnet_port(device);
	const struct port_settings *settings = &port->settings;
	uint32_t function = subnet_function(device);

	memset(view, 0, sizeof(*view));
	view->state = load_acquire(&port->state);
	/* A virtual function waits until the subnet manager knows its GUID. */
	if (function && load_relaxed(&subnet_tables(device)->aliases[function]) !=
				subnet_guid(lab_host, device))
		view->state = MIN(view->state, IBV_PORT_INIT);
	view->physical = port_physical_state(port);
	view->gid = subnet_gid(lab_host, device);
	view->capabilities = port_capabilities(port) & ~(function ? IBV_PORT_SM : 0U);
	view->reregistrations = load_relaxed(&settings->reregistrations);
	view->downs = load_relaxed(&port->downs);
	view->lid = load_relaxed(&settings->lid);
	view->lmc = load_relaxed(&settings->lmc);
	view->manager_lid = load_relaxed(&settings->manager_lid);
	view->manager_sl = load_relaxed(&settings->manager_sl);
	view->subnet_timeout = port_subnet_timeout(port);
	view->more_capabilities = MORE_CAPABILITIES;
	view->mtu = port_mtu(port);
	view->lanes = EIGHT_LANES;
	view->width = port->width;
	view->speed = port->speed;
	view->pkey_count = MAX_PKEYS;
	for (uint32_t i = 0; i < MAX_PKEYS; i++)
		view->pkeys[i] = load_relaxed(&subnet_pkeys(device)[i]);
}

static void view_alone(struct port_view *view, const struct port_info *info, uint32_t device)
{
	bool active = port_info_has_carrier(info, device);

	memset(view, 0, sizeof(*view));
	view->state = active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	view->physical = active ? PORT_PHYS_LINK_UP : PORT_PHYS_DISABLED;
	view->capabilities = info->infiniband ? INFINIBAND_CAPABILITIES : PORT_CAPABILITIES;
	view->mtu = info->mtu;
	view->width = info->width;
	view->speed = info->speed;
	view->lanes = 1;
	view->pkey_count = 1;
	view->pkeys[0] = DEFAULT_PKEY;
	if (!info->infiniband)
		return;
	view->gid = port_info_infiniband_gid(info, device);
	view->lid = device_lid(device);
	view->manager_lid = SM_LID;
}

void port_view_of(struct port_view *view, const struct port_info *info, uint32_t device,
		  bool forced_down)
{
	if (in_subnet())
		port_view_in_subnet(view, device);
	else
		view_alone(view, info, device);
	if (forced_down) {
		view->state = IBV_PORT_DOWN;
		view->physical = PORT_PHYS_DISABLED;
	}
}

struct port_state port_state_of(const struct port_info *info, uint32_t device, bool forced_down)
{
	struct port_view view;

	port_view_of(&view, info, device, forced_down);
	return (struct port_state){ .pkeys = in_subnet() ? subnet_pkeys(device) : NULL,
				    .lid = view.lid,
				    .mtu = view.mtu,
				    .forced_down = forced_down };
}

const char *subnet_description(char text[NODE_NAME_SIZE + 1], const char *prefix, uint32_t device)
{
	const char *given = subnet_of(device)->nodes[lab_host].name;

	if (*given && !subnet_function(device))
		memcpy(text, given, NODE_NAME_SIZE + 1);
	else
		snprintf(text, NODE_NAME_SIZE + 1, "node%u %s%u", lab_host, prefix, device);
	return text;
}
