/* No process plays the switches, so the agent of the manager's own host sends their traps. */
#include "agent/mad/traps.h"

#include "abi/subnet.h"
#include "base/sys.h"
#include "fabric/port_info.h"
#include "wire/bytes.h"
#include "wire/port_attributes.h"

#define REPEAT_PERIOD (500 * MILLISECOND)
/* How often a manager's host looks at the switches, besides whenever `urnic fault` calls. */
#define LOOK_PERIOD (50 * MILLISECOND)

#define NOTICE_GENERIC 0x80
#define TYPE_URGENT 1
#define TYPE_SECURITY 2
#define TYPE_INFORMATION 4

enum trap_number {
	TRAP_LINK_CHANGED = 128,
	TRAP_CAPABILITIES_CHANGED = 144,
	TRAP_BAD_PKEY = 257,
};

/* In a Notice, in bytes. What follows the issuer depends on the trap. */
enum {
	AT_PRODUCER = 1,
	AT_NUMBER = 4,
	AT_ISSUER = 6,
	AT_SWITCH_LID = 10,
	AT_FIRST_LID = 12,
	AT_SECOND_LID = 14,
	AT_KEY_OR_MASK = 16,
	AT_SL_AND_FIRST_QP = 20,
	AT_SECOND_QP = 24,
};

/* Each reports a count of events, which is also its transaction id. */
struct trap {
	uint32_t sent, repressed;
	nanos repeat_at;
};

static struct rail_traps {
	struct trap capabilities, pkey, switches[MAX_SWITCHES];
	uint32_t capability_changes;
	bool ran_manager;
} rails[MAX_RAILS];

/* Whether to send one now. Brings *due forward to when it is to be repeated. */
static bool is_due(struct trap *trap, uint32_t count, nanos now, nanos *due)
{
	if (count == trap->repressed)
		return false;

	bool sends = count != trap->sent || now >= trap->repeat_at;

	if (sends)
		*trap = (struct trap){ .sent = count,
				       .repressed = trap->repressed,
				       .repeat_at = now + REPEAT_PERIOD };
	*due = MIN(*due, trap->repeat_at);
	return sends;
}

/* Returns the Notice, for the trap's details. */
static uint8_t *begin_trap(struct datagram *trap, uint32_t rail, const struct fabric_port *port,
			   enum trap_number number, uint32_t count)
{
	const struct port_settings *settings = &port->settings;
	uint8_t *notice = trap->bytes + MAD_DATA;

	*trap = (struct datagram){ .route = subnet_route_to_manager(rail),
				   .bytes = { 1, CLASS_SUBNET, 1, METHOD_TRAP } };
	trap->route.slid = load_relaxed(&settings->lid);
	trap->route.dlid = load_relaxed(&settings->manager_lid);
	put64(trap->bytes + MAD_TRANSACTION, (uint64_t)number << 32 | count);
	put16(trap->bytes + MAD_ATTRIBUTE, NOTICE);
	put64(trap->bytes + MAD_HEADER_SIZE, load_relaxed(&settings->management_key));
	notice[0] = NOTICE_GENERIC | (number == TRAP_LINK_CHANGED ? TYPE_URGENT
				      : number == TRAP_BAD_PKEY	  ? TYPE_SECURITY
								  : TYPE_INFORMATION);
	put24(notice + AT_PRODUCER, node_is_switch(port->node) ? IBV_NODE_SWITCH : IBV_NODE_CA);
	put16(notice + AT_NUMBER, number);
	put16(notice + AT_ISSUER, trap->route.slid);
	return notice;
}

static void report_offence(uint32_t rail, uint32_t count)
{
	const struct offence *offence = &subnet_tables(rail)->offence;
	struct datagram trap;
	uint8_t *notice = begin_trap(&trap, rail, subnet_port(rail), TRAP_BAD_PKEY, count);

	put16(notice + AT_FIRST_LID, load_relaxed(&offence->slid));
	put16(notice + AT_SECOND_LID, load_relaxed(&offence->dlid));
	put32(notice + AT_KEY_OR_MASK, load_relaxed(&offence->pkey));
	put32(notice + AT_SL_AND_FIRST_QP,
	      (uint32_t)load_relaxed(&offence->sl) << 28 | load_relaxed(&offence->source_qp));
	put32(notice + AT_SECOND_QP, load_relaxed(&offence->dest_qp));
	post_send(&trap);
}

static void run_port(uint32_t rail, nanos now, nanos *due)
{
	const struct fabric_port *port = subnet_port(rail);
	struct rail_traps *own = &rails[rail];
	uint32_t offences = load_acquire(&subnet_tables(rail)->offence.count);
	struct datagram trap;

	own->capability_changes += own->ran_manager != port->settings.runs_manager;
	own->ran_manager = port->settings.runs_manager;
	/* A manager that finds the port reads all this for itself. */
	if (!fabric_port_is_up(port) || !load_relaxed(&port->settings.manager_lid)) {
		own->capabilities.repressed = own->capability_changes;
		return;
	}
	if (is_due(&own->capabilities, own->capability_changes, now, due)) {
		uint8_t *notice = begin_trap(&trap, rail, port, TRAP_CAPABILITIES_CHANGED,
					     own->capability_changes);

		put16(notice + AT_FIRST_LID, trap.route.slid);
		put32(notice + AT_KEY_OR_MASK, port_capabilities(port));
		post_send(&trap);
	}
	/* However many packets offend, one trap in each period is enough. */
	if (now >= own->pkey.repeat_at && is_due(&own->pkey, offences, now, due))
		report_offence(rail, offences);
	else if (offences != own->pkey.repressed)
		*due = MIN(*due, own->pkey.repeat_at);
}

static void run_switches(uint32_t rail, nanos now, nanos *due)
{
	struct fabric *fabric = subnet_of(rail);

	*due = MIN(*due, now + LOOK_PERIOD);
	for (uint32_t i = 0; i < fabric->switches; i++) {
		const struct fabric_port *port = fabric_end_port(fabric, FIRST_SWITCH + i);
		uint32_t count = load_acquire(&fabric->switch_tables[i].traps);
		struct trap *state = &rails[rail].switches[i];
		struct datagram trap;

		state->repressed = load_relaxed(&fabric->switch_tables[i].repressed);
		if (!port_has_lid(subnet_port(rail), load_relaxed(&port->settings.manager_lid)) ||
		    !is_due(state, count, now, due))
			continue;

		uint8_t *notice = begin_trap(&trap, rail, port, TRAP_LINK_CHANGED, count);

		put16(notice + AT_SWITCH_LID, trap.route.slid);
		post_from_switch(FIRST_SWITCH + i, &trap);
	}
}

nanos traps_run(void)
{
	nanos now = sys_now(), due = NEVER;

	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		run_port(rail, now, &due);
		if (subnet_port(rail)->settings.runs_manager)
			run_switches(rail, now, &due);
	}
	return due;
}

void traps_repress(const struct datagram *datagram)
{
	struct rail_traps *own = &rails[subnet_rail(datagram->device)];
	const uint8_t *transaction = datagram->bytes + MAD_TRANSACTION;
	struct trap *trap = get32(transaction) == TRAP_BAD_PKEY ? &own->pkey : &own->capabilities;

	if ((uint32_t)get64(transaction) == trap->sent)
		trap->repressed = trap->sent;
}
