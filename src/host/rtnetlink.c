/* Asks the kernel about routes, neighbours, interfaces and addresses, by rtnetlink. */
#include "host/rtnetlink.h"

#include <errno.h>
#include <linux/rtnetlink.h>

#include "base/sys.h"

#define USABLE_NEIGHBOUR \
	(NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY)

/* A request, and then its reply. What does not fit of a reply is lost, and never needed. */
union netlink_message {
	struct {
		struct nlmsghdr header;
		union {
			struct rtmsg route;
			struct ndmsg neighbour;
			struct ifinfomsg link;
			struct ifaddrmsg address;
		};
	};
	char bytes[2048];
};

static void begin(union netlink_message *message, uint16_t type, size_t body_size)
{
	memset(message, 0, sizeof(*message));
	message->header = (struct nlmsghdr){ .nlmsg_len = NLMSG_LENGTH(body_size),
					     .nlmsg_type = type,
					     .nlmsg_flags = NLM_F_REQUEST };
}

static void add_attribute(union netlink_message *message, uint16_t type, const void *data,
			  size_t size)
{
	struct rtattr *attribute = (void *)(message->bytes + message->header.nlmsg_len);

	*attribute = (struct rtattr){ (uint16_t)RTA_LENGTH(size), type };
	memcpy(RTA_DATA(attribute), data, size);
	message->header.nlmsg_len += RTA_SPACE(size);
}

static uint8_t family_of(const struct in6_addr *gid)
{
	return gid_is_ipv4(gid) ? AF_INET : AF_INET6;
}

/* Returns the address's length in bits. */
static uint8_t add_address(union netlink_message *message, uint16_t type,
			   const struct in6_addr *gid)
{
	size_t size = gid_is_ipv4(gid) ? 4 : 16;

	add_attribute(message, type, gid->s6_addr + 16 - size, size);
	return (uint8_t)(8 * size);
}

static int ask_kernel(union netlink_message *message)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	ssize_t size = -1;

	if (fd >= 0 && sys_write(fd, message, message->header.nlmsg_len) >= 0)
		size = sys_read(fd, message, sizeof(*message));
	fd_close(fd);
	if (size < 0)
		return errno;
	message->header.nlmsg_len = MIN(message->header.nlmsg_len, (uint32_t)size);
	if (message->header.nlmsg_type == NLMSG_ERROR)
		return -((const struct nlmsgerr *)NLMSG_DATA(&message->header))->error;
	return 0;
}

static const struct rtattr *find_in(const struct rtattr *attribute, int left, uint16_t type)
{
	for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left))
		if (attribute->rta_type == type)
			return attribute;
	return NULL;
}

static const struct rtattr *find_attribute(const union netlink_message *message, size_t body_size,
					   uint16_t type)
{
	return find_in((const void *)(message->bytes + NLMSG_SPACE(body_size)),
		       (int)NLMSG_PAYLOAD(&message->header, body_size), type);
}

static const struct rtattr *find_nested(const struct rtattr *outer, uint16_t type)
{
	return outer ? find_in(RTA_DATA(outer), (int)RTA_PAYLOAD(outer), type) : NULL;
}

static uint32_t number_in(const struct rtattr *attribute)
{
	return attribute ? *(const uint32_t *)RTA_DATA(attribute) : 0;
}

/* Leaves `address` alone if there is no attribute. The address follows `skipped` other bytes. */
static void read_address(const struct rtattr *attribute, size_t skipped, struct in6_addr *address)
{
	if (!attribute)
		return;

	const char *bytes = (const char *)RTA_DATA(attribute) + skipped;

	*address = RTA_PAYLOAD(attribute) == skipped + 4 ? gid_from_ipv4(bytes)
							 : gid_from_bytes(bytes);
}

static bool read_mac(const struct rtattr *attribute, uint8_t mac[MAC_SIZE])
{
	if (!attribute || RTA_PAYLOAD(attribute) != MAC_SIZE)
		return false;
	memcpy(mac, RTA_DATA(attribute), MAC_SIZE);
	return true;
}

int kernel_route(const struct in6_addr *destination, const struct in6_addr *source,
		 uint32_t ifindex, struct host_route *route)
{
	union netlink_message message;
	const size_t body = sizeof(message.route);

	begin(&message, RTM_GETROUTE, body);
	message.route.rtm_family = family_of(destination);
	message.route.rtm_dst_len = add_address(&message, RTA_DST, destination);
	if (source)
		message.route.rtm_src_len = add_address(&message, RTA_SRC, source);
	if (ifindex)
		add_attribute(&message, RTA_OIF, &ifindex, sizeof(ifindex));

	int err = ask_kernel(&message);

	if (err)
		return err;

	const struct rtattr *metrics = find_attribute(&message, body, RTA_METRICS);

	*route = (struct host_route){ .local = message.route.rtm_type == RTN_LOCAL,
				      .ifindex = number_in(find_attribute(&message, body, RTA_OIF)),
				      .next_hop = *destination };
	route->hop_limit = (uint8_t)number_in(find_nested(metrics, RTAX_HOPLIMIT));
	read_address(find_attribute(&message, body, RTA_PREFSRC), 0, &route->source);
	read_address(find_attribute(&message, body, RTA_GATEWAY), 0, &route->next_hop);
	/* A gateway of the other IP version. */
	read_address(find_attribute(&message, body, RTA_VIA), sizeof(struct rtvia),
		     &route->next_hop);
	return 0;
}

int kernel_neighbour(const struct in6_addr *address, uint32_t ifindex, uint8_t mac[MAC_SIZE])
{
	union netlink_message message;

	begin(&message, RTM_GETNEIGH, sizeof(message.neighbour));
	message.neighbour.ndm_family = family_of(address);
	message.neighbour.ndm_ifindex = (int)ifindex;
	add_address(&message, NDA_DST, address);

	int err = ask_kernel(&message);

	if (err)
		return err;
	if (!(message.neighbour.ndm_state & USABLE_NEIGHBOUR))
		return ENOENT;
	read_mac(find_attribute(&message, sizeof(message.neighbour), NDA_LLADDR), mac);
	return 0;
}

int kernel_follow_neighbours(void)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_NEIGH };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);

	if (!bind(fd, (const void *)&groups, sizeof(groups)))
		return fd;
	fd_close(fd);
	return -1;
}

int kernel_next_neighbour(int fd, struct host_neighbour *neighbour)
{
	union netlink_message message;
	const size_t body = sizeof(message.neighbour);
	ssize_t size;

	while ((size = sys_read(fd, &message, sizeof(message))) >= 0) {
		if ((size_t)size < NLMSG_SPACE(body) || message.header.nlmsg_len > (size_t)size)
			continue;
		*neighbour =
			(struct host_neighbour){ .ifindex =
							 (uint32_t)message.neighbour.ndm_ifindex };
		if (message.header.nlmsg_type != RTM_NEWNEIGH ||
		    message.neighbour.ndm_family == AF_BRIDGE ||
		    !(message.neighbour.ndm_state & USABLE_NEIGHBOUR) ||
		    !read_mac(find_attribute(&message, body, NDA_LLADDR), neighbour->mac))
			continue;
		read_address(find_attribute(&message, body, NDA_DST), 0, &neighbour->address);
		return 0;
	}
	return errno;
}

/* Returns false for a message of another kind. */
static bool parse_address(const struct nlmsghdr *header, struct host_address *address)
{
	const struct ifaddrmsg *body = NLMSG_DATA(header);
	const struct rtattr *first = IFA_RTA(body);
	int size = (int)IFA_PAYLOAD(header);

	if (header->nlmsg_type != RTM_NEWADDR ||
	    (body->ifa_family != AF_INET && body->ifa_family != AF_INET6))
		return false;

	const struct rtattr *times = find_in(first, size, IFA_CACHEINFO);

	*address = (struct host_address){ .ifindex = body->ifa_index };
	read_address(find_in(first, size, IFA_ADDRESS), 0, &address->address);
	/* On a point-to-point link, that was the other end's. */
	read_address(find_in(first, size, IFA_LOCAL), 0, &address->address);
	if (times)
		address->added_at = ((const struct ifa_cacheinfo *)RTA_DATA(times))->cstamp;
	return true;
}

static int read_addresses(int fd, void (*visit)(const struct host_address *, void *), void *context)
{
	/* The kernel makes no part of a list longer than 8 KiB, unless its reader has more room. */
	uint32_t part[8192 / sizeof(uint32_t)];
	struct host_address address;
	bool changed = false;

	for (ssize_t left; (left = sys_read(fd, part, sizeof(part))) > 0;) {
		for (const struct nlmsghdr *header = (const void *)part; NLMSG_OK(header, left);
		     header = NLMSG_NEXT(header, left)) {
			changed |= header->nlmsg_flags & NLM_F_DUMP_INTR;
			if (header->nlmsg_type == NLMSG_ERROR)
				return -((const struct nlmsgerr *)NLMSG_DATA(header))->error;
			if (header->nlmsg_type == NLMSG_DONE)
				return changed ? EINTR : 0;
			if (parse_address(header, &address))
				visit(&address, context);
		}
	}
	return EIO;
}

int kernel_addresses(void (*visit)(const struct host_address *address, void *context),
		     void *context)
{
	union netlink_message message;
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	begin(&message, RTM_GETADDR, sizeof(message.address));
	message.header.nlmsg_flags |= NLM_F_DUMP;

	int err = fd < 0 || sys_write(fd, &message, message.header.nlmsg_len) < 0
			  ? errno
			  : read_addresses(fd, visit, context);

	fd_close(fd);
	return err;
}

static int ask_for_link(union netlink_message *message, uint32_t ifindex)
{
	begin(message, RTM_GETLINK, sizeof(message->link));
	message->link.ifi_index = (int)ifindex;
	return ask_kernel(message);
}

int kernel_link(uint32_t ifindex, struct host_link *link)
{
	union netlink_message message;
	int err = ask_for_link(&message, ifindex);

	if (err)
		return err;
	*link = (struct host_link){ .flags = message.link.ifi_flags };
	read_mac(find_attribute(&message, sizeof(message.link), IFLA_ADDRESS), link->mac);
	return 0;
}

static void read_egress_map(const struct rtattr *map, struct host_vlan *vlan)
{
	int left = map ? (int)RTA_PAYLOAD(map) : 0;

	for (const struct rtattr *entry = map ? RTA_DATA(map) : NULL; RTA_OK(entry, left);
	     entry = RTA_NEXT(entry, left)) {
		const struct ifla_vlan_qos_mapping *mapping = RTA_DATA(entry);

		vlan->has_map = true;
		if (mapping->from < ARRAY_SIZE(vlan->priorities))
			vlan->priorities[mapping->from] = (uint8_t)mapping->to;
	}
}

int kernel_vlan(uint32_t ifindex, struct host_vlan *vlan)
{
	union netlink_message message;
	const size_t body = sizeof(message.link);
	int err = ask_for_link(&message, ifindex);

	if (err)
		return err;

	const struct rtattr *details = find_attribute(&message, body, IFLA_LINKINFO);
	const struct rtattr *kind = find_nested(details, IFLA_INFO_KIND);
	const struct rtattr *data = find_nested(details, IFLA_INFO_DATA);
	const struct rtattr *id = find_nested(data, IFLA_VLAN_ID);

	if (!kind || strcmp(RTA_DATA(kind), "vlan") != 0 || !id)
		return ENOENT;
	*vlan = (struct host_vlan){ number_in(find_attribute(&message, body, IFLA_LINK)),
				    *(const uint16_t *)RTA_DATA(id) };
	read_egress_map(find_nested(data, IFLA_VLAN_EGRESS_QOS), vlan);
	return 0;
}
