/* Decides who may have which port, by Linux's rules. */
#include "agent/cm/bindings.h"

#include <errno.h>
#include <stdlib.h>

#include "base/sys.h"

/* Linux's default for net.ipv4.ip_local_port_range. */
#define FIRST_EPHEMERAL 32768
#define LAST_EPHEMERAL 60999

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

static bool is_any_to_linux(const struct in6_addr *address)
{
	return gid_is_wildcard(address) || gid_is_loopback(address);
}

/* Each returns 0, or Linux's errno, which depends on whether one of the two has a wildcard. */

static int overlap(const struct cm_address *one, const struct cm_address *other)
{
	const struct in6_addr *ours = &one->endpoint.address, *theirs = &other->endpoint.address;

	if (!covers(one, theirs) && !covers(other, ours))
		return 0;
	return gid_is_wildcard(ours) || gid_is_wildcard(theirs) ? EADDRNOTAVAIL : EADDRINUSE;
}

static int overlap_to_linux(const struct cm_address *one, const struct cm_address *other)
{
	const struct in6_addr *ours = &one->endpoint.address, *theirs = &other->endpoint.address;

	if (one->one_family && other->one_family && gid_is_ipv4(ours) != gid_is_ipv4(theirs))
		return 0;
	if (is_any_to_linux(ours) || is_any_to_linux(theirs))
		return EADDRNOTAVAIL;
	return gid_equal(ours, theirs) ? EADDRINUSE : 0;
}

/* As with TCP, SO_REUSEADDR lets bindings share a port until one of them listens. */
static int find_conflict(const struct binding *binding, bool exclusive,
			 int (*judge)(const struct cm_address *, const struct cm_address *))
{
	const struct cm_address *address = &binding->address;
	uint64_t key = key_of(address->space, address->endpoint.port);

	table_for_each(other, &bindings, key, struct binding, by_port) {
		if (other == binding ||
		    (!exclusive && address->reuse && other->address.reuse && !other->listening))
			continue;

		int err = judge(address, &other->address);

		if (err)
			return err;
	}
	return 0;
}

static int check_port(const struct binding *binding, bool exclusive, struct message_cm *command,
		      bool as_linux)
{
	int err = find_conflict(binding, exclusive, overlap);

	/* Linux looks again at a listen only if the port may be shared. */
	command->linux_error = exclusive && !binding->address.reuse
				       ? 0
				       : find_conflict(binding, exclusive, overlap_to_linux);
	return as_linux && command->linux_error ? command->linux_error : err;
}

static bool have_other_peers(const struct ip_endpoint *one, const struct ip_endpoint *other)
{
	return (one->port && other->port && one->port != other->port) ||
	       (!is_any_to_linux(&one->address) && !is_any_to_linux(&other->address) &&
		!gid_equal(&one->address, &other->address));
}

/* With `shared`, it may be that of ids which connect to other peers, or have other addresses. */
static bool port_is_free(const struct binding *binding, bool shared)
{
	uint64_t key = key_of(binding->address.space, binding->address.endpoint.port);

	table_for_each(other, &bindings, key, struct binding, by_port)
		if (!shared || (overlap(&binding->address, &other->address) &&
				!have_other_peers(&binding->peer, &other->peer)))
			return false;
	return true;
}

static int choose_port(struct binding *binding)
{
	static uint32_t next;
	char text[32], *rest;

	sys_read_file("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof(text));

	unsigned long first = strtoul(text, &rest, 10), last = strtoul(rest, NULL, 10);

	if (!first || first > last || last > UINT16_MAX) {
		first = FIRST_EPHEMERAL;
		last = LAST_EPHEMERAL;
	}
	next = next ?: (uint32_t)sys_random() / 2;
	for (int shared = 0; shared < 2; shared++) {
		for (unsigned long tried = first; tried <= last; tried++) {
			binding->address.endpoint.port =
				(uint16_t)(first + next++ % (last - first + 1));
			if (port_is_free(binding, shared))
				return 0;
		}
	}
	return EADDRNOTAVAIL;
}

int binding_take(struct binding *binding, struct message_cm *command, bool as_linux)
{
	binding->address = command->address;
	binding->peer = command->peer;

	int err = command->address.endpoint.port ? check_port(binding, false, command, as_linux)
						 : choose_port(binding);

	if (err)
		return err;
	table_add(&bindings, &binding->by_port,
		  key_of(binding->address.space, binding->address.endpoint.port));
	return 0;
}

int binding_listen(struct binding *binding, struct message_cm *command, bool as_linux)
{
	int err = check_port(binding, true, command, as_linux);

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
