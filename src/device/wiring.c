/* Builds a lane, puts the filter in and takes it out, and takes the lane apart. */
#include "device/wiring.h"

#include <linux/sock_diag.h>
#include <sys/prctl.h>

#include "base/log.h"
#include "device/alarms.h"
#include "device/gates.h"
#include "device/rules.h"
#include "device/run.h"
#include "device/sink.h"
#include "device/sockets.h"
#include "engine/gate/gate.h"
#include "engine/replies.h"
#include "host/interfaces.h"
#include "link/udp/socket.h"

/* How long a lane that ends waits for a full link to take what a fault has delayed. */
#define RELEASE_LIMIT SECOND
#define RELEASE_NAP (50 * MICROSECOND)

static bool is_own_address(const struct in6_addr *gid, uint32_t ifindex)
{
	struct gid_entry entry;

	for (unsigned int index = 0; port_info_get_gid(0, index, &entry); index++)
		if (entry.ifindex == ifindex && gid_equal(&entry.gid, gid))
			return true;
	return false;
}

void lane_read_interfaces(struct lane *lane, const struct settings *settings)
{
	struct ethernet_link *ethernet = &lane->ethernet;

	if (!settings->raw || !settings->netdev_count)
		return;
	for (uint32_t i = 0; i < settings->netdev_count; i++) {
		ethernet->interfaces[i].mtu = interface_mtu(settings->netdevs[i]);
		interface_mac(settings->netdevs[i], ethernet->interfaces[i].mac);
	}
	ethernet->home = ethernet->interfaces[lane->device % settings->netdev_count];
	ethernet->frames_caps.segment = ethernet->home.mtu + ETHERNET_SIZE;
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

		/* It has been deleted, and the device has another. */
		if (!interface->ifindex)
			continue;

		int fd = packet_socket_roce(interface->ifindex, lane->engine.lane_id);

		if (fd < 0)
			return errno;
		ethernet->caps = network_caps(udp_socket_capacity(fd));

		int err = lane_add_socket(lane, (struct lane_socket){ fd, SOCKET_ROCE_FRAMES });

		if (err)
			return err;
	}
	lane_read_interfaces(lane, settings);
	return 0;
}

/* `capacity` is that of the lane's UDP sockets, in bytes. */
static void init_links(struct lane *lane, const struct lane_plan *plan, uint32_t capacity)
{
	const struct lane_commons *commons = plan->commons;
	struct counters *counters = lane->engine.counters;
	struct link *const links[LINK_KINDS] = {
		[LINK_LOCAL] = &lane->local.link,	[LINK_EXACT] = &lane->local.exact,
		[LINK_NOWHERE] = &lane->blackhole.link, [LINK_UDP] = &lane->udp.link,
		[LINK_ETHERNET] = &lane->ethernet.link, [LINK_MULTICAST] = &lane->multicast.link,
		[LINK_FRAMES] = &lane->ethernet.frames, [LINK_SUBNET] = &lane->subnet.link,
	};

	lane->sink = lane_sink;
	local_init(&lane->local, commons->shared, plan->lane_id, &lane->sink);
	lane->local.peers.memory_fd = &commons->memory_fd;
	lane->local.peers.waker = &commons->waker;
	udp_init(&lane->udp, &lane->sink, counters, capacity);
	lane->udp.relay_key = commons->shared->relay_key;
	lane->udp.senders = &commons->senders;
	lane->udp.own_lane_id = plan->lane_id;
	subnet_init(&lane->subnet, &lane->udp, lane->device);
	ethernet_init(&lane->ethernet, &lane->sink, counters, plan->settings->vlan);
	blackhole_init(&lane->blackhole, counters);
	multicast_init(&lane->multicast, &lane->local,
		       links[plan->settings->raw ? LINK_ETHERNET : LINK_UDP]);
	for (int kind = 0; kind < LINK_KINDS; kind++)
		stage_init(&lane->stages[kind], &lane->filter, links[kind]);
}

/* Returns 0 or an errno. */
static int init_filter(struct lane *lane, const struct lane_plan *plan)
{
	/* One for the process, so that "the third packet" counts over all its lanes. */
	static struct dice dice;
	struct filter *filter = &lane->filter;

	filter->rules = &plan->settings->faults;
	filter->dice = &dice;
	filter->capture = plan->capture;
	filter->port = &lane->engine.port;
	filter->timers = &lane->engine.timers;
	filter->counters = lane->engine.counters;
	filter->sink = &lane->sink;
	/* A lab's links may get a shape at any time. */
	if (!lab && !filter->capture && !fault_rules_touch_packets(filter->rules))
		return 0;
	if (!filter_init(filter))
		return ENOMEM;
	lane->record->filtered = filter->sees_all;
	lane->record->capture = filter->capture ? filter->capture->id : 0;
	return 0;
}

static void allow_one_copy(struct lane *lane, enum one_copy mode)
{
	/* Under Yama, only a process's ancestors may reach its memory unless it says otherwise. */
	if (mode == ONE_COPY_ALLOW_PTRACE)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0L, 0L, 0L);
	/* The filter has to see every payload. */
	if (mode != ONE_COPY_OFF && !lane->record->filtered)
		local_allow_references(&lane->local);
}

void lane_set_port(struct lane *lane, struct port_state port)
{
	lane->engine.port = port;
	lane->filtering = filter_in_force(&lane->filter);
	lane->udp.merges = !lane->filtering;
	/* A capture and a fault's rules are to see what a card would send. */
	lane->engine.owed.allowed = lane->engine.owed.places && !lane->filtering;
	for (int kind = 0; kind < LINK_KINDS; kind++) {
		struct filter_stage *stage = &lane->stages[kind];
		/* What has no way to go is not on any wire, so it is not recorded either. */
		bool filtered = (lane->filtering || filter_shapes(kind)) && kind != LINK_NOWHERE;

		engine_set_link(&lane->engine, kind, filtered ? &stage->link : stage->inner);
	}
}

/* Not where a fault explains the silence, and not on a real network, whose peers may be cards. */
static bool may_inquire(const struct qp *qp, uint32_t dest_qp)
{
	const struct lane *lane = container_of(qp->engine, struct lane, engine);
	const struct route *route = &qp->route;

	if (lane->engine.port.forced_down || lane->filter.struck[qpn_index(qp_number(qp))])
		return false;
	if (link_is_local(route->link))
		return route->link != LINK_NOWHERE &&
		       lane->local.peers.by_lane_id[qpn_lane_id(dest_qp)];
	if (route->link == LINK_SUBNET)
		return subnet_connects(route);
	return lab && lab_connects(&route->sgid, &route->dgid) &&
	       lab_connects(&route->dgid, &route->sgid);
}

static uint32_t count_overflows(const struct engine *engine)
{
	const struct lane *lane = container_of(engine, struct lane, engine);
	uint32_t sum = 0;

	for (uint32_t i = 0; i < lane->socket_count; i++) {
		uint32_t figures[SK_MEMINFO_VARS] = { 0 };

		getsockopt(lane->sockets[i].fd, SOL_SOCKET, SO_MEMINFO, figures,
			   &(socklen_t){ sizeof(figures) });
		sum += figures[SK_MEMINFO_DROPS];
	}
	return sum;
}

static int lane_init(struct lane *lane, const struct lane_plan *plan, const struct fd_list *sockets)
{
	int err = 0;

	list_init(&lane->node);
	lane->commons = plan->commons;
	lane->index = plan->index;
	lane->device = plan->device;
	lane->record = &plan->commons->shared->lanes[plan->lane_id];
	lane->user = &this_thread;
	lane->dormant = true;
	engine_init(&lane->engine, plan->lane_id, &lane->record->counters);
	lane_open_alarms(lane);
	lane->engine.wakeups = &lane->wakeups;
	/* The lane id's last owner may have left some. */
	for (int i = 0; i < MAX_OWED_ACKS; i++)
		store_relaxed(&plan->commons->shared->owed_acks[plan->lane_id][i].sequence, 0);
	/* A container's agent ends with its first process, and could not send what that owes. */
	if (sockets->count && (lab || (getpid() != 1 && getppid() != 1)))
		lane->engine.owed.places = plan->commons->shared->owed_acks[plan->lane_id];
	if (lab)
		lane->engine.congestion = &dcqcn;
	lane->engine.may_inquire = may_inquire;
	lane->engine.count_overflows = lab ? count_overflows : NULL;
	init_links(lane, plan, sockets->count ? udp_socket_capacity(sockets->fds[0]) : 0);
	/* Even after a failure, so that the lane owns every descriptor. */
	for (uint32_t i = 0; i < sockets->count; i++)
		err = lane_add_socket(lane, (struct lane_socket){ sockets->fds[i], SOCKET_UDP })
			      ?: err;
	if (!err && plan->settings->raw)
		err = open_ethernet(lane, plan->settings);
	else if (!err && sockets->count && !in_subnet())
		witness_open(&lane->udp.witness, plan->lane_id);
	if (!err)
		err = init_filter(lane, plan) ?: lane_open_gates(lane, plan->settings);
	if (!err)
		lane_read_rules(lane);
	allow_one_copy(lane, plan->settings->one_copy);
	lane_set_port(lane, plan->port);
	lane_set_attention(lane, ATTENTION_ARMED);
	return err;
}

struct lane *lane_new(const struct lane_plan *plan, struct fd_list *sockets)
{
	struct lane *lane = sys_pages(sizeof(*lane));

	if (!lane) {
		fd_list_close(sockets);
		return NULL;
	}

	int err = lane_init(lane, plan, sockets);

	if (!err)
		return lane;
	lane_abandon(lane);
	lane_free(lane);
	return null_with(err);
}

void lane_send_delayed(struct lane *lane)
{
	for (uint32_t i = 0; i < QPS_PER_LANE && lane->engine.owed.used; i++)
		if (lane->engine.qps[i])
			reply_stop_holding(lane->engine.qps[i]);
	gates_settle(&lane->engine);
	for (nanos began = sys_now(); lane->filter.pool && !filter_release(&lane->filter) &&
				      sys_now() - began < RELEASE_LIMIT;
	     sys_sleep(RELEASE_NAP))
		lane_run(lane, true);
}

void lane_free(struct lane *lane)
{
	list_remove(&lane->node);
	if (lane->filter.pool)
		filter_destroy(&lane->filter);
	lane_close_gates(lane);
	sys_unmap(lane->xrc, sizeof(*lane->xrc));
	sys_unmap(lane, sizeof(*lane));
}

void lane_abandon(struct lane *lane)
{
	store_relaxed(&lane->dead, true);
	lane->dormant = false;
	gates_abandon(&lane->engine);
	lane_close_alarms(lane);
	lane->engine.owed.places = NULL;
	lane->engine.owed.allowed = false;
	lane->engine.counters = lane->ethernet.counters = lane->blackhole.counters =
		&lane->unreported;
	lane->filter.counters = &lane->unreported;
	lane->filter.capture = NULL;
	local_close(&lane->local, &lane->unreported);
	lane->udp.senders = NULL;
	lane->udp.counters = &lane->unreported;
	fd_drop(&lane->ethernet.fd);
	fd_drop(&lane->udp.witness.fd);
	lane_close_sockets(lane);
}

int lane_choose_link(struct lane *lane, struct route *route, uint32_t dest_qp)
{
	uint32_t peer_id = qpn_lane_id(dest_qp & QPN_MASK);

	if (route->link != LINK_LOCAL || lane->dead)
		return 0;

	const struct shared_lane *peer = &lane->commons->shared->lanes[peer_id];
	bool same_link_layer = !peer->lid == !lane->engine.port.lid;

	if (shared_lane_in_use(peer) && (peer->lid != route->dlid || !same_link_layer)) {
		route->link = LINK_NOWHERE;
		return 0;
	}
	if (peer->filtered || lane->record->filtered || load_acquire(&peer->rule_set) ||
	    load_acquire(&lane->record->rule_set))
		route->link = LINK_EXACT;
	return local_connect(&lane->local, peer_id);
}
