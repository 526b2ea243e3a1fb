/* Gives each datagram that arrives to whoever serves it, and follows the ports of a subnet. */
#include "agent/mad/dispatch.h"

#include "abi/port_view.h"
#include "agent/core/commands.h"
#include "agent/core/lanes.h"
#include "agent/core/qp1.h"
#include "agent/mad/administrator.h"
#include "agent/mad/port_agent.h"
#include "agent/mad/rmpp.h"
#include "agent/mad/traps.h"
#include "agent/mad/umads.h"
#include "base/log.h"
#include "link/filter/capture.h"

static bool take(const struct datagram *datagram)
{
	const uint8_t *mad = datagram->bytes;
	bool is_of_subnet = datagram->route.link == LINK_SUBNET;

	count_datagram(datagram->device, COUNT_RCV_PACKETS, COUNT_RCV_BYTES);
	if (mad[0] != 1)
		return drop(device_counters(datagram->device), COUNT_RCV_ERRORS,
			    "dropped a management datagram of version %u", mad[0]);
	if (is_of_subnet && mad[MAD_CLASS] == CLASS_SUBNET &&
	    mad[MAD_METHOD] == METHOD_TRAP_REPRESS) {
		traps_repress(datagram);
		return true;
	}
	if (management_comes_first(mad))
		return port_agent_answer(datagram);
	return (is_of_subnet && administrator_take(datagram)) || rmpp_take_control(datagram) ||
	       umads_offer(datagram) || port_agent_answer(datagram);
}

/* Returns whether there was any. */
static bool take_local(void)
{
	struct datagram datagram;
	bool any = false;

	for (; post_take_local(&datagram); any = true)
		take(&datagram);
	return any;
}

bool mads_receive(const struct packet *packet)
{
	struct datagram datagram = { .route = *packet->route,
				     .peer_qp = packet->src_qp,
				     .qkey = packet->qkey,
				     .device = packet->route->device };
	bool is_for_qp0 = class_is_subnet(packet->payload[MAD_CLASS]);

	if (is_for_qp0 != (packet->dest_qp == QPN_SUBNET))
		return drop(device_counters(datagram.device), COUNT_FOREIGN,
			    "QP%u: dropped a datagram of class %#x, which belongs to QP%d",
			    packet->dest_qp, packet->payload[MAD_CLASS], !is_for_qp0);
	memcpy(datagram.bytes, packet->payload, MAD_SIZE);
	if (datagram.route.link == LINK_SUBNET)
		post_record(&datagram, CAPTURE_IN);
	return take(&datagram);
}

static bool may_be_forgotten(const struct port_view *old, const struct port_view *new)
{
	return old->lid != new->lid || old->reregistrations != new->reregistrations ||
	       old->downs != new->downs;
}

/* Whoever has changed a port, its processes hear of it from here. */
static void follow_ports(void)
{
	static struct port_view known[MAX_DEVICES];
	bool changed = false;

	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		struct fabric_port *port = subnet_port(rail);
		bool is_off = device_is_down(rail) || device_is_unplugged(rail);

		if (is_off != !!(load_relaxed(&port->blocks) & BLOCK_OFF))
			fabric_block(subnet_of(rail), port, BLOCK_OFF, is_off);
		store_relaxed(&port->settings.runs_manager, umads_have_manager(rail));
	}
	for (uint32_t device = 0; device < lab->rails * (1 + lab->vfs); device++) {
		struct port_view view;

		port_view_in_subnet(&view, device);
		if (may_be_forgotten(&known[device], &view))
			administrator_reset(device);
		changed |= memcmp(&view, &known[device], sizeof(view)) != 0;
		memcpy(&known[device], &view, sizeof(view));
	}
	if (changed)
		commands_rescan();
}

int mads_command(struct client *client, struct message_mad *command, struct fd_list *fds)
{
	int err = umad_command(client, command, fds);

	/* A manager that has opened its issm file reads its own port next. */
	if (in_subnet() && command->what == MAD_OPEN_ISSM)
		follow_ports();
	take_local();
	return err;
}

void mads_abandon(const struct client *client)
{
	umads_abandon(client);
	administrator_abandon(client);
}

nanos mads_run(void)
{
	nanos due;

	do {
		due = NEVER;
		if (in_subnet()) {
			follow_ports();
			due = traps_run();
		}

		nanos questions_due = administrator_run();
		nanos requests_due = umads_run();
		nanos transfers_due = rmpp_run();

		due = MIN(MIN(due, questions_due), MIN(requests_due, transfers_due));
	} while (take_local());
	return due;
}
