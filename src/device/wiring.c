#include "device/wiring.h"

#include <sys/epoll.h>

#include "base/log.h"
#include "client/session.h"
#include "device/filtering.h"
#include "host/interfaces.h"
#include "link/udp/socket.h"

static bool is_own_address(const struct in6_addr *gid, uint32_t ifindex)
{
	struct gid_entry entry;

	for (unsigned int index = 0; port_info_get_gid(0, index, &entry); index++)
		if (entry.ifindex == ifindex && gid_equal(&entry.gid, gid))
			return true;
	return false;
}

void lane_read_interfaces(struct lane *lane)
{
	const struct settings *settings = settings_get();
	struct ethernet_link *ethernet = &lane->ethernet;

	if (!settings->raw || !settings->netdev_count)
		return;
	for (uint32_t i = 0; i < settings->netdev_count; i++) {
		ethernet->interfaces[i].mtu = interface_mtu(settings->netdevs[i]);
		interface_mac(settings->netdevs[i], ethernet->interfaces[i].mac);
	}
	ethernet->home = ethernet->interfaces[lane->device % settings->netdev_count];
	ethernet->frames.segment = lane->stage_of[LINK_FRAMES].link.segment =
		lane->uncut[LINK_FRAMES].segment = ethernet->home.mtu + ETHERNET_SIZE;
}

static int open_ethernet(struct lane *lane, const struct settings *settings)
{
	struct ethernet_link *ethernet = &lane->ethernet;

	ethernet->is_own_address = is_own_address;
	if (!fd_keep(&ethernet->fd, packet_socket_sender()))
		return errno;
	for (uint32_t i = 0; i < settings->netdev_count; i++) {
		struct ethernet_interface *interface = &ethernet->interfaces[i];

		interface->ifindex = if_nametoindex(settings->netdevs[i]);

		int fd = interface->ifindex
				 ? packet_socket_roce(interface->ifindex, lane->engine.lane_id)
				 : minus_one_with(ENODEV);
		int err = fd < 0 ? errno
				 : lane_add_socket(lane,
						   (struct lane_socket){ fd, SOCKET_ROCE_FRAMES });

		if (err)
			return err;
		ethernet->link.window = network_window(udp_socket_capacity(fd));
	}
	lane_read_interfaces(lane);
	return 0;
}

static void join_links(struct lane *lane, const struct settings *settings)
{
	struct link **links = lane->engine.links;

	links[LINK_LOCAL] = &lane->local.link;
	links[LINK_EXACT] = &lane->local.exact;
	links[LINK_NOWHERE] = &lane->blackhole.link;
	links[LINK_UDP] = &lane->udp.link;
	links[LINK_ETHERNET] = &lane->ethernet.link;
	links[LINK_MULTICAST] = &lane->multicast.link;
	links[LINK_FRAMES] = &lane->ethernet.frames;
	multicast_init(&lane->multicast, &lane->local,
		       links[settings->raw ? LINK_ETHERNET : LINK_UDP]);
}

static int lane_init(struct lane *lane, uint32_t lane_id, const struct fd_list *sockets)
{
	struct shared_state *shared = lane->commons->shared;
	const struct settings *settings = settings_get();
	struct engine *engine = &lane->engine;
	int err = 0;

	lane->record = &shared->lanes[lane_id];
	lane->user = &this_thread;
	lane->dormant = true;
	engine_init(engine, lane_id, &lane->record->counters);
	engine->lid = lane->record->lid;
	local_init(&lane->local, shared, lane_id, &engine->sink);
	lane->local.peers.memory_fd = &lane->commons->memory_fd;
	lane->local.peers.waker = &lane->commons->waker;
	udp_init(&lane->udp, &engine->sink, engine->counters,
		 sockets->count ? udp_socket_capacity(sockets->fds[0]) : 0);
	lane->udp.relay_key = shared->relay_key;
	lane->udp.senders = &lane->commons->senders;
	lane->udp.own_lane_id = lane_id;
	ethernet_init(&lane->ethernet, &engine->sink, engine->counters, settings->vlan);
	blackhole_init(&lane->blackhole, engine->counters);
	for (uint32_t i = 0; i < sockets->count; i++)
		err = lane_add_socket(lane, (struct lane_socket){ sockets->fds[i], SOCKET_UDP })
			      ?: err;
	if (!err && settings->raw)
		err = open_ethernet(lane, settings);
	join_links(lane, settings);
	lane_set_attention(lane, ATTENTION_ARMED);
	return err ?: lane_filter(lane);
}

struct lane *lane_new(const struct lane_commons *commons, uint32_t index, uint32_t device,
		      uint32_t lane_id, struct fd_list *sockets)
{
	struct lane *lane = sys_pages(sizeof(*lane));

	if (!lane) {
		fd_list_close(sockets);
		return NULL;
	}
	list_init(&lane->node);
	lane->commons = commons;
	lane->index = index;
	lane->device = device;

	int err = lane_init(lane, lane_id, sockets);

	if (!err)
		return lane;
	lane_abandon(lane);
	lane_free(lane);
	return null_with(err);
}

void lane_free(struct lane *lane)
{
	list_remove(&lane->node);
	if (lane->filter.pool)
		filter_destroy(&lane->filter);
	sys_unmap(lane, sizeof(*lane));
}

void lane_abandon(struct lane *lane)
{
	store_relaxed(&lane->dead, true);
	lane->dormant = false;
	lane->engine.counters = lane->ethernet.counters = lane->blackhole.counters =
		&lane->unreported;
	lane->filter.counters = &lane->unreported;
	lane->filter.capture = NULL;
	local_close(&lane->local, &lane->unreported);
	lane->udp.senders = NULL;
	lane->udp.counters = &lane->unreported;
	fd_drop(&lane->ethernet.fd);
	while (lane->socket_count)
		lane_close_socket(lane, lane->socket_count - 1);
}

static bool drop_while_down(struct link_sink *sink, const struct packet *packet)
{
	return drop(container_of(sink, struct engine, sink)->counters, COUNT_FOREIGN,
		    "dropped %s for QP %#x: the port is down", packet_name(packet),
		    packet->dest_qp);
}

static void ignore_frame(struct link_sink *sink, const struct packet *packet)
{
	(void)sink;
	(void)packet;
}

void lane_set_down(struct lane *lane, bool down)
{
	struct engine *engine = &lane->engine;

	if (lane->down == down)
		return;
	lane->down = lane->filter.down = down;
	if (down)
		lane->uncut_sink = engine->sink;
	engine->sink.packet = down ? drop_while_down : lane->uncut_sink.packet;
	engine->sink.frame = down ? ignore_frame : lane->uncut_sink.frame;
	for (int kind = 0; kind < LINK_KINDS; kind++) {
		if (down) {
			lane->uncut[kind] = *engine->links[kind];
			link_cut(engine->links[kind], &lane->blackhole);
		} else {
			*engine->links[kind] = lane->uncut[kind];
		}
	}
}

int lane_choose_link(struct lane *lane, struct route *route, uint32_t dest_qp)
{
	const struct shared_lane *peer =
		&lane->local.peers.shared->lanes[qpn_lane_id(dest_qp & QPN_MASK)];

	if (route->link != LINK_LOCAL || lane->dead)
		return 0;
	if (shared_lane_in_use(peer) &&
	    (peer->lid != route->dlid || !peer->lid != !lane->engine.lid))
		route->link = LINK_NOWHERE;
	else if (peer->filtered || lane->record->filtered)
		route->link = LINK_EXACT;
	return route->link == LINK_NOWHERE
		       ? 0
		       : local_connect(&lane->local, qpn_lane_id(dest_qp & QPN_MASK));
}

int lane_add_socket(struct lane *lane, struct lane_socket socket)
{
	if (lane->socket_count == MAX_LANE_SOCKETS) {
		fd_close(socket.fd);
		return ENOMEM;
	}

	struct lane_socket *place = &lane->sockets[lane->socket_count];

	*place = socket;
	fd_keep(&place->fd, socket.fd);

	int err = lane_watch_socket(lane, EPOLL_CTL_ADD, place->fd);

	if (err)
		fd_drop(&place->fd);
	lane->socket_count += !err;
	return err;
}

void lane_remove_sockets(struct lane *lane, enum socket_kind kind, const struct in6_addr *group)
{
	for (uint32_t i = lane->socket_count; i--;)
		if (lane->sockets[i].kind == kind && gid_equal(&lane->sockets[i].group, group))
			lane_close_socket(lane, i);
}

int lane_add_rule(struct lane *lane, struct steering_rule *rule)
{
	const struct ethernet_interface *home = &lane->ethernet.home;
	int err = lane->dead ? EIO : 0;

	if (!err && list_empty(&lane->engine.rules)) {
		int fd = packet_socket_frames(home->ifindex, home->mac);

		err = fd < 0 ? errno
			     : lane_add_socket(lane, (struct lane_socket){ fd, SOCKET_RAW_FRAMES });
	}
	if (err)
		return refuse(err, "create_flow refused: cannot listen on the interface: %s",
			      strerrordesc_np(err));
	lane_drain(lane);
	steering_add(&lane->engine, rule);
	return 0;
}

void lane_remove_rule(struct lane *lane, struct steering_rule *rule)
{
	lane_drain(lane);
	list_remove(&rule->node);
	if (list_empty(&lane->engine.rules))
		lane_remove_sockets(lane, SOCKET_RAW_FRAMES, &in6addr_any);
}
