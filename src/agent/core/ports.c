/* Opens the RoCE port's sockets, lends them to lanes, and carries QP1's packets on the network. */
#include "agent/core/ports.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "agent/core/lanes.h"
#include "agent/core/owed_acks.h"
#include "agent/core/vault.h"
#include "base/log.h"
#include "host/interfaces.h"
#include "host/routes.h"
#include "link/subnet/subnet.h"
#include "link/udp/socket.h"

#define DATAGRAMS_PER_TURN 32
/* Optional lanes get a socket only while fewer are lent, and the agent has descriptors to spare. */
#define PLENTIFUL_SOCKETS (MAX_NETWORK_LANES / 4)
#define DESCRIPTORS_PER_SPARE_SOCKET 16

/* What the ledger has of a socket. The vault has the socket itself. */
struct socket_record {
	uint32_t ifindex, place;
	uint16_t lane_id;
	bool takes_frames;
};

static struct list ports = LIST_INIT(ports);
static struct udp_senders senders;
static uint32_t lent_count;
static struct link_sink sink;
static struct udp_link udp;
static struct subnet_link subnet;
static struct ethernet_link ethernet;

/* Plain RoCE v2 for QP1 always takes the UDP socket, since some programs may have no --raw. */
static bool needs_frames(const struct route *route)
{
	return route->flags & ROUTE_V1 || route->vlan;
}

static bool is_own_address(const struct in6_addr *gid, uint32_t ifindex)
{
	return !gid_is_loopback(gid) && route_is_local(&(struct port_info){ 0 }, gid, ifindex);
}

static bool take_framed(struct link_sink *own, const struct packet *packet)
{
	(void)own;
	return needs_frames(packet->route) && sink.packet(&sink, packet);
}

void ports_init(bool (*take)(struct link_sink *sink, const struct packet *packet))
{
	static struct link_sink frame_sink = { .packet = take_framed };
	sink.packet = take;
	udp_init(&udp, &sink, device_counters(0), 0);
	udp.relay_key = shared->relay_key;
	udp_senders_init(&senders);
	udp.senders = &senders;
	subnet_init(&subnet, &udp, ANY_DEVICE);
	subnet.counters_of = device_counters;
	ethernet_init(&ethernet, &frame_sink, device_counters(0), ANY_VLAN);
	ethernet.is_own_address = is_own_address;
}

static struct port *find_port(uint32_t ifindex)
{
	list_for_each(port, &ports, struct port, node)
		if (port->ifindex == ifindex)
			return port;
	return NULL;
}

void ports_send(const struct packet *packet, const uint8_t *payload)
{
	bool is_carried = packet->route->link == LINK_SUBNET;
	bool framed = !is_carried && packet->route->flags & (ROUTE_V1 | ROUTE_TAGGED);
	struct link *link = framed ? &ethernet.link : is_carried ? &subnet.link : &udp.link;
	const struct port *port = find_port(packet->route->ifindex);
	struct tx_buffer buffer;

	if (!framed)
		udp_senders_open(&senders, is_carried || gid_is_ipv4(&packet->route->dgid));
	ethernet.fd = port ? port->frames_sender : -1;
	if (port)
		ethernet.interfaces[0] = port->interface;
	link_reserve(link, packet, &buffer);
	memcpy(buffer.payload, payload, packet->length);
	link_commit(link, packet);
	if (packet->opcode == OPCODE_DAMAGED && link->ops->damage)
		link->ops->damage(link);
	udp_flush(&udp);
	ethernet_flush(&ethernet);
}

void ports_hand_over(uint32_t host, const struct packet *packet)
{
	udp_senders_open(&senders, true);
	subnet_hand_over(&subnet, host, packet);
	udp_flush(&udp);
}

static void receive_frames(struct input *input)
{
	struct port *port = container_of(input, struct port, frames);

	port->users++;
	for (int i = 0; i < DATAGRAMS_PER_TURN && ethernet_receive_roce(&ethernet, input->fd); i++)
		;
	port_put(port);
}

int port_take_frames(struct port *port, struct fd_list *fds)
{
	char name[IF_NAMESIZE];

	if (fds->count != 2 || !if_indextoname(port->ifindex, name) ||
	    !interface_mac(name, port->interface.mac))
		return EINVAL;
	if (port->frames.fd >= 0)
		return 0;
	port->interface.ifindex = port->ifindex;
	port->frames_sender = fds->fds[0];
	fds->count = 0;
	return loop_add(&port->frames, fds->fds[1], receive_frames);
}

static void receive(struct input *input)
{
	struct port *port = container_of(input, struct port, own);

	/* A packet may end the last connection that holds the port open. */
	port->users++;
	for (int i = 0; i < DATAGRAMS_PER_TURN && udp_receive(&udp, input->fd); i++)
		;
	/* It may have packets to pass on. */
	udp_flush(&udp);
	port_put(port);
}

static void close_port(struct port *port)
{
	loop_detach(&port->own);
	loop_close(&port->frames);
	fd_close(port->frames_sender);
	while (port->count--) {
		vault_remove(port->records[port->count]);
		ledger_erase(&port->records[port->count]);
		fd_close(port->fds[port->count]);
	}
	vault_store();
	list_remove(&port->node);
	free(port);
}

static void save(const struct port *port, uint32_t place)
{
	LEDGER_WRITE(port->records[place], RECORD_PORT_SOCKET,
		     (&(struct socket_record){ port->ifindex, place, port->lanes[place],
					       port->takes_frames[place] }));
}

/* Returns 0 or an errno. */
static int add_socket(struct port *port)
{
	uint32_t place = port->count;
	record_id record = ledger_reserve();
	int fd = record ? udp_socket_shared(port->ifindex) : minus_one_with(ENOMEM);
	int err = fd < 0 ? errno : vault_add(record, fd);

	if (err) {
		fd_close(fd);
		ledger_erase(&record);
		return err;
	}
	port->fds[place] = fd;
	port->records[place] = record;
	port->count++;
	save(port, place);
	return 0;
}

static struct port *new_port(uint32_t ifindex)
{
	struct port *port = calloc(1, sizeof(*port));

	if (!port)
		return NULL;
	witness_open(&udp.witness, 0);
	port->ifindex = ifindex;
	port->users = 1;
	memset(port->fds, -1, sizeof(port->fds));
	port->own.fd = port->frames.fd = port->frames_sender = -1;
	list_append(&ports, &port->node);
	return port;
}

static int start_receiving(struct port *port)
{
	int err = loop_add(&port->own, port->fds[0], receive);

	if (err)
		return err;
	return udp_socket_demux(port->fds[0], port->lanes, port->count) ? errno : 0;
}

struct port *port_get(uint32_t ifindex)
{
	struct port *port = find_port(ifindex);

	if (port) {
		port->users++;
		return port;
	}
	port = udp_socket_check_free(ifindex) ? NULL : new_port(ifindex);
	if (!port)
		return NULL;

	int err = add_socket(port) ?: start_receiving(port);

	if (err)
		close_port(port);
	return err ? null_with(err) : port;
}

bool ports_are_scarce(void)
{
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	return lent_count >= MIN(PLENTIFUL_SOCKETS, files.rlim_cur / DESCRIPTORS_PER_SPARE_SOCKET);
}

void port_put(struct port *port)
{
	if (port && !--port->users)
		close_port(port);
}

/* A packet socket cannot undo a merge, since the ICRC covers each packet's IP id. */
static void allow_merging(const struct port *port)
{
	bool merge = true;

	for (uint32_t i = 1; i < port->count; i++)
		merge &= !(port->lanes[i] && port->takes_frames[i]);
	for (uint32_t i = 0; i < port->count; i++)
		udp_socket_merge(port->fds[i], merge);
}

int port_lend(struct port *port, uint16_t lane_id, bool takes_frames)
{
	uint32_t i = 1;

	while (i < port->count && port->lanes[i])
		i++;
	if (i == ARRAY_SIZE(port->fds))
		return minus_one_with(ENOMEM);
	int err = i == port->count ? add_socket(port) : 0;

	if (err)
		return minus_one_with(err);
	/* What its last borrower left unread. */
	while (recv(port->fds[i], NULL, 0, MSG_DONTWAIT) >= 0)
		(void)drop(device_counters(0), COUNT_FOREIGN,
			   "dropped a packet that came for a process that has ended");

	port->lanes[i] = lane_id;
	port->takes_frames[i] = takes_frames;
	if (!udp_socket_deafen(port->fds[i], takes_frames) &&
	    !udp_socket_demux(port->fds[0], port->lanes, port->count)) {
		allow_merging(port);
		save(port, i);
		lent_count++;
		return port->fds[i];
	}
	port->lanes[i] = 0;
	return -1;
}

void port_take_back(struct port *port, uint16_t lane_id)
{
	for (uint32_t i = 1; i < port->count; i++) {
		if (port->lanes[i] == lane_id) {
			port->lanes[i] = 0;
			save(port, i);
			lent_count--;
		}
	}
	allow_merging(port);
	udp_socket_demux(port->fds[0], port->lanes, port->count);
}

nanos ports_run(void)
{
	return list_empty(&ports) ? NEVER : owed_acks_run(ports_send);
}

void client_close_lane(struct client *client, uint16_t lane_id)
{
	if (client->port_count)
		owed_acks_end(lane_id, ports_send);
	for (uint32_t i = 0; i < client->port_count; i++)
		port_take_back(client->ports[i], lane_id);
	lane_id_close(lane_id);
}

static bool restore(record_id id, const void *data)
{
	const struct socket_record *record = data;
	struct port *port = find_port(record->ifindex) ?: new_port(record->ifindex);
	uint32_t place = record->place;

	if (!port || (port->fds[place] = vault_claim(id)) < 0)
		return false;
	port->records[place] = id;
	port->lanes[place] = record->lane_id;
	port->takes_frames[place] = record->takes_frames;
	port->count = MAX(port->count, place + 1);
	lent_count += record->lane_id != 0;
	return true;
}

void ports_restore(void)
{
	ledger_restore(RECORD_PORT_SOCKET, restore);
	list_for_each_safe(port, &ports, struct port, node) {
		port->restoring = true;
		if (start_receiving(port))
			close_port(port);
	}
}

void ports_end_restoring(void)
{
	list_for_each_safe(port, &ports, struct port, node) {
		for (uint32_t i = 1; i < port->count; i++)
			if (port->lanes[i] && !lane_id_owner(port->lanes[i]))
				port_take_back(port, port->lanes[i]);
		if (port->restoring)
			port_put(port);
	}
}
