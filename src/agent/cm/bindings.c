/* Decides who may have which port, by Linux's rules. */
#include "agent/cm/bindings.h"

#include <errno.h>

#include "base/sys.h"

/* Linux's default range, 32768 to 60999. */
#define FIRST_EPHEMERAL 32768
#define EPHEMERAL_COUNT 28232

static struct table bindings;

static uint64_t key_of(uint16_t space, uint16_t port)
{
	return (uint64_t)space << 16 | port;
}

static bool covers(const struct cm_address *bound, const struct in6_addr *address)
{
	const struct in6_addr *own = &bound->endpoint.address;

	if (!gid_is_wildcard(own))
		return gid_equal(own, address);
	return gid_is_ipv4(own) == gid_is_ipv4(address) ||
	       (!gid_is_ipv4(own) && !bound->one_family);
}

/*
 * As with TCP, SO_REUSEADDR lets bindings share a port until one of them listens. Returns 0, or
 * Linux's errno, which depends on whether one of the two has a wildcard.
 */
static int find_conflict(const struct binding *binding, bool exclusive)
{
	const struct cm_address *address = &binding->address;
	uint64_t key = key_of(address->space, address->endpoint.port);

	table_for_each(other, &bindings, key, struct binding, by_port) {
		if (other == binding ||
		    (!exclusive && address->reuse && other->address.reuse && !other->listening))
			continue;

		const struct in6_addr *ours = &address->endpoint.address,
				      *theirs = &other->address.endpoint.address;

		if (!covers(address, theirs) && !covers(&other->address, ours))
			continue;
		return gid_is_wildcard(ours) || gid_is_wildcard(theirs) ? EADDRNOTAVAIL
									: EADDRINUSE;
	}
	return 0;
}

static int choose_port(struct binding *binding)
{
	static uint32_t next;

	next = next ?: (uint32_t)sys_random() / 2;
	for (int tried = 0; tried < EPHEMERAL_COUNT; tried++) {
		binding->address.endpoint.port =
			(uint16_t)(FIRST_EPHEMERAL + next++ % EPHEMERAL_COUNT);
		if (!find_conflict(binding, true))
			return 0;
	}
	return EADDRNOTAVAIL;
}

int binding_take(struct binding *binding, const struct cm_address *address)
{
	uint16_t port = address->endpoint.port;

	binding->address = *address;
	int err = port ? find_conflict(binding, false) : choose_port(binding);

	if (err)
		return err;
	table_add(&bindings, &binding->by_port,
		  key_of(address->space, binding->address.endpoint.port));
	return 0;
}

int binding_listen(struct binding *binding)
{
	int err = find_conflict(binding, true);

	binding->listening |= !err;
	return err;
}

void binding_restore(struct binding *binding)
{
	if (binding->by_port.node.next)
		table_add(&bindings, &binding->by_port, binding->by_port.key);
}

void binding_release(struct binding *binding)
{
	table_remove(&binding->by_port);
	binding->listening = false;
}

struct binding *binding_find_listener(uint16_t space, const struct ip_endpoint *to)
{
	uint64_t key = key_of(space, to->port);

	table_for_each(binding, &bindings, key, struct binding, by_port)
		if (binding->listening && covers(&binding->address, &to->address))
			return binding;
	return NULL;
}
