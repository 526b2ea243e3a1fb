/* Works out each device's life, from what the agent has counted and from the interfaces. */
#include "client/plugs.h"

#include "abi/lab_state.h"
#include "base/lock.h"
#include "client/session.h"
#include "client/snapshot.h"
#include "host/interfaces.h"

/* Changed under the port info's lock. `lives` is also read without it. */
static struct {
	uint32_t version; /* counts the changes, and is 0 before the first look */
	uint32_t lives[MAX_DEVICES];
	uint32_t counts[MAX_DEVICES]; /* the agent's */
	uint32_t interface_changes;   /* likewise */
} known;

static void (*listeners[PLUGS_LISTENERS])(void);

uint32_t plugs_life(uint32_t device)
{
	return load_acquire(&known.lives[device % MAX_DEVICES]);
}

uint8_t plugs_absent(void)
{
	uint8_t absent = 0;

	for (uint32_t device = 0; device < MAX_DEVICES; device++)
		absent |= !plugs_has(device) << device;
	return absent;
}

/* Outside a lab each device has all the interfaces, and stays as long as one of them does. */
static bool has_lost_interface(const struct settings *settings, uint32_t device, uint32_t missing)
{
	uint32_t count = settings->netdev_count, rails = MIN(count, (uint32_t)settings->devices);

	if (lab && rails > 1)
		return missing >> device % rails & 1;
	return count && missing == (1U << count) - 1;
}

/* Returns false if another thread has learned of a change meanwhile, which may be the newer. */
static bool note(uint32_t version, const struct message_port *port, uint32_t missing)
{
	const struct settings *settings = settings_get();

	port_info_freeze();

	bool newest = known.version == version, changed = !version;

	for (uint32_t device = 0; newest && device < MAX_DEVICES; device++) {
		uint32_t count = port->plugs[device], life = known.lives[device];
		bool is_out = count % 2 || has_lost_interface(settings, device, missing);

		/* It may have left and come back between two looks. A new agent counts from 0. */
		life += life % 2 == 0 && (is_out || (version && count > known.counts[device]));
		life += life % 2 && !is_out;
		changed |= life != known.lives[device] || count != known.counts[device];
		known.counts[device] = count;
		store_release(&known.lives[device], life);
	}
	if (newest) {
		known.interface_changes = port->interface_changes;
		store_release(&known.version, version + changed);
	}
	port_info_thaw();
	return newest;
}

void plugs_refresh(void)
{
	for (bool again = settings_get() && !reentered_at(RANK_SESSION); again;) {
		uint32_t version = load_acquire(&known.version);
		struct message message = { .type = MESSAGE_COUNTERS };
		int err = session_number() ? session_call(&message, NULL) : snapshot_ask(&message);

		/* With no agent nothing is unplugged. Any other failure says nothing. */
		if (err && err != ECONNRESET)
			return;

		uint32_t missing = session_missing_interfaces();

		again = !note(version, &message.port, missing) ||
			(missing && session_reopen_interfaces());
	}
}

void plugs_follow(const struct message_port *port)
{
	port_info_freeze();

	bool is_current = known.version && known.interface_changes == port->interface_changes &&
			  !memcmp(known.counts, port->plugs, sizeof(known.counts));

	port_info_thaw();
	if (!is_current)
		plugs_refresh();
}

void plugs_listen(enum plugs_listener which, void (*listener)(void))
{
	store_release(&listeners[which], listener);
}

void plugs_announce(void)
{
	for (size_t i = 0; i < PLUGS_LISTENERS; i++) {
		void (*listener)(void) = load_acquire(&listeners[i]);

		if (listener)
			listener();
	}
}
