#include "agent/ports.h"

#include <stdlib.h>

#include "base/log.h"
#include "link/udp_socket.h"

#define DATAGRAMS_PER_TURN 32

static struct list ports = LIST_INIT(ports);
static struct link_sink sink;
static struct udp_link udp;

struct udp_link *ports_init(bool (*take)(struct link_sink *sink, const struct packet *packet))
{
	sink.packet = take;
	udp_init(&udp, &sink, agent_counters(), 0);
	return &udp;
}

static void receive(struct watch *watch)
{
	struct port *port = container_of(watch, struct port, own);

	/* A packet may end the last connection that holds the port open. */
	port->users++;
	for (int i = 0; i < DATAGRAMS_PER_TURN && udp_receive(&udp, watch->fd); i++)
		;
	port_put(port);
}

static void close_port(struct port *port)
{
	watch_close(&port->own);
	while (port->count > 1)
		fd_close(port->fds[--port->count]);
	list_remove(&port->node);
	free(port);
}

struct port *port_get(uint32_t ifindex)
{
	list_for_each(port, &ports, struct port, node) {
		if (port->ifindex == ifindex) {
			port->users++;
			return port;
		}
	}

	int fd = udp_socket_check_free(ifindex) ? -1 : udp_socket_shared(ifindex);
	struct port *port = fd < 0 ? NULL : calloc(1, sizeof(*port));

	if (!port) {
		fd_close(fd);
		return NULL;
	}
	port->ifindex = ifindex;
	port->users = port->count = 1;
	port->fds[0] = fd;
	list_append(&ports, &port->node);

	int err = watch_add(&port->own, fd, receive)
			  ?: udp_socket_steer(fd, port->slots, 1) ? errno
								  : 0;
	if (err)
		close_port(port);
	return err ? null_with(err) : port;
}

void port_put(struct port *port)
{
	if (!--port->users)
		close_port(port);
}

int port_lend(struct port *port, uint16_t slot)
{
	uint32_t i = 1;

	while (i < port->count && port->slots[i])
		i++;
	if (i == ARRAY_SIZE(port->fds))
		return minus_one_with(ENOMEM);
	if (i == port->count) {
		port->fds[i] = udp_socket_shared(port->ifindex);
		if (port->fds[i] < 0)
			return -1;
		port->count++;
	}
	/* What its last borrower left unread. */
	while (recv(port->fds[i], NULL, 0, MSG_DONTWAIT) >= 0)
		count(agent_counters(), COUNT_FOREIGN);

	port->slots[i] = slot;
	if (!udp_socket_steer(port->fds[0], port->slots, port->count))
		return port->fds[i];
	port->slots[i] = 0;
	return -1;
}

void port_take_back(struct port *port, uint16_t slot)
{
	for (uint32_t i = 1; i < port->count; i++)
		if (port->slots[i] == slot)
			port->slots[i] = 0;
	udp_socket_steer(port->fds[0], port->slots, port->count);
}
