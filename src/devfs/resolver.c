/* Waits for the next hop's MAC address, on a thread that exists only meanwhile. */
#include "devfs/resolver.h"

#include "base/sys.h"
#include "client/thread.h"
#include "host/neighbours.h"

/* The kernel gives a neighbour up after three requests, a second apart. */
#define PROBE_PERIOD SECOND

static struct list waiting = LIST_INIT(waiting);
static bool thread_runs;

int resolver_fail(struct cm_id *id, const struct cm_address *bound, int err)
{
	id->state = ID_BOUND;
	id->source = *bound;
	if (gid_is_wildcard(&bound->endpoint.address))
		id->gid_index = -1;
	id_use_gid(id);
	return id_raise(id, UCM_ADDR_ERROR, -err) ? 0 : ENOMEM;
}

/* Returns EAGAIN while the id has to wait. */
static int look(struct cm_id *id, nanos now)
{
	struct resolution *resolution = &id->resolution;
	bool probe = now >= resolution->next_probe;
	int err = route_find_neighbour(&id->route, probe);

	if (probe)
		resolution->next_probe = now + PROBE_PERIOD;
	if (err == EAGAIN && (probe || now < resolution->deadline))
		return EAGAIN;
	list_remove(&resolution->node);
	if (err)
		return resolver_fail(id, &resolution->bound,
				     err == EAGAIN ? neighbour_is_absent(&id->route) : err);
	id->state = ID_ADDRESS_RESOLVED;
	return id_raise(id, UCM_ADDR_RESOLVED, 0) ? 0 : ENOMEM;
}

/* Runs only while an id waits. */
static void *resolver_main(void *unused)
{
	ids_lock();
	while (!list_empty(&waiting)) {
		const struct resolution *newest =
			container_of(waiting.prev, struct resolution, node);
		nanos pause = neighbour_pause(sys_now() - newest->began);

		ids_unlock();
		sys_sleep(pause);
		ids_lock();
		list_for_each_safe(id, &waiting, struct cm_id, resolution.node)
			look(id, sys_now());
	}
	thread_runs = false;
	ids_unlock();
	return unused;
}

int resolver_finish(struct cm_id *id, const struct cm_address *bound, nanos timeout)
{
	nanos now = sys_now();

	id->state = ID_RESOLVING;
	id->resolution =
		(struct resolution){ LIST_INIT(id->resolution.node), *bound, now, now + timeout };

	int err = look(id, now);

	if (err != EAGAIN)
		return err;
	err = thread_runs ? 0 : thread_start("urnic-arp", resolver_main, NULL);
	if (err)
		return resolver_fail(id, bound, err);
	thread_runs = true;
	list_append(&waiting, &id->resolution.node);
	return 0;
}

void resolver_forget(void)
{
	thread_runs = false;
	while (!list_empty(&waiting))
		list_remove(waiting.next);
}
