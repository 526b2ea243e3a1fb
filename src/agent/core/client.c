/* The list of clients, and what the other parts ask about one. */
#include "agent/core/client.h"

#include "base/sys.h"

struct list clients = LIST_INIT(clients);

struct client *client_find(uint32_t number)
{
	list_for_each(client, &clients, struct client, node)
		if (client->number == number)
			return client;
	return NULL;
}

void client_save(const struct client *client)
{
	LEDGER_WRITE(client->record, RECORD_CLIENT,
		     (&(struct client_record){ client->hello, client->info }));
}

pid_t client_pid(const struct client *client)
{
	struct ucred peer = { 0 };

	getsockopt(client->socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.pid;
}

struct port *client_port(const struct client *client, uint32_t ifindex)
{
	for (uint32_t i = 0; i < client->port_count; i++)
		if (client->hello.ifindex[i] == ifindex)
			return client->ports[i];
	return NULL;
}

bool client_may_use(const struct client *client, const struct route *route)
{
	const struct message_hello *hello = &client->hello;

	if (link_is_local(route->link))
		return !hello->infiniband == !(route->flags & ROUTE_INFINIBAND);
	if (route->link == LINK_SUBNET)
		return in_subnet() && route->device < MIN(hello->devices, MAX_DEVICES) &&
		       route->ifindex == FIRST_RAIL_IFINDEX + subnet_rail(route->device) &&
		       client_port(client, route->ifindex);
	return route->link <= LINK_ETHERNET && client_port(client, route->ifindex) &&
	       route->vlan == MAX(hello->vlan, 0) && (hello->raw || !(route->flags & ROUTE_V1));
}
