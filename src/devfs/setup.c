/* The commands that create an id, give it addresses and options, and join it to groups. */
#include <infiniband/verbs.h>

#include "devfs/addresses.h"
#include "devfs/command.h"
#include "devfs/subnet.h"
#include "host/interfaces.h"
#include "host/vlan.h"
#include "memory/guard.h"

#define MAX_ACK_TIMEOUT 31
/* The kernel's own errno, which programs get to see. */
#define ENOTSUPP 524
#define GLOBAL_MULTICAST_PREFIX 0xff0e

int command_create(struct command *command)
{
	uint16_t space = command->create.ps;
	uint8_t qp_type = space == RDMA_PS_IB ? command->create.qp_type : 0;

	if (space == RDMA_PS_IB && qp_type != IBV_QPT_RC && qp_type != IBV_QPT_XRC_SEND &&
	    qp_type != IBV_QPT_XRC_RECV)
		return refuse(
			EOPNOTSUPP,
			"rdma_cm: RDMA_PS_IB is supported for RC and XRC, and not for QP type %u",
			qp_type);
	if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB)
		return refuse(space == RDMA_PS_IPOIB ? EOPNOTSUPP : EINVAL,
			      "rdma_cm: port space %#x is not supported", space);

	struct cm_id *id = id_create(command->channel, space, command->create.uid);
	if (!id)
		return refuse(ENOMEM,
			      "rdma_cm: create_id refused: no memory, or the process has %d ids",
			      MAX_CM_IDS);
	id->qp_type = qp_type;

	int err =
		command_respond(command, command->create.response, &id->number, sizeof(id->number));
	if (err)
		id_destroy(id);
	return err;
}

int command_destroy(struct command *command)
{
	uint32_t reported = command->id->events_reported;

	id_destroy(command->id);
	return command_respond(command, command->destroy.response, &reported, sizeof(reported));
}

static const union socket_address *as_address(const void *address)
{
	return address;
}

/* The commands for any family give an address's size too, and have a field that must be 0. */
static int check_size(const void *address, uint16_t size, uint32_t reserved)
{
	sa_family_t family = as_address(address)->any.sa_family;

	if (reserved)
		return mistake(EINVAL, "rdma_cm: a command's reserved field is not 0");
	if ((family == AF_INET && size != sizeof(struct sockaddr_in)) ||
	    (family == AF_INET6 && size != sizeof(struct sockaddr_in6)))
		return mistake(EINVAL, "rdma_cm: an address of family %u cannot have %u bytes",
			       family, size);
	return 0;
}

int command_bind_ip(struct command *command)
{
	return id_bind(command->id, as_address(&command->bind_ip.addr));
}

int command_bind(struct command *command)
{
	const struct rdma_ucm_bind *bind = &command->bind;

	return check_size(&bind->addr, bind->addr_size, bind->reserved)
		       ?: id_bind(command->id, as_address(&bind->addr));
}

int command_resolve_ip(struct command *command)
{
	return id_resolve(command->id, as_address(&command->resolve_ip.src_addr),
			  as_address(&command->resolve_ip.dst_addr),
			  command->resolve_ip.timeout_ms);
}

int command_resolve(struct command *command)
{
	const struct rdma_ucm_resolve_addr *resolve = &command->resolve;
	int err = check_size(&resolve->dst_addr, resolve->dst_size, resolve->reserved);

	if (!err && resolve->src_size)
		err = check_size(&resolve->src_addr, resolve->src_size, 0);
	return err
		       ?: id_resolve(command->id, as_address(&resolve->src_addr),
				     as_address(&resolve->dst_addr), resolve->timeout_ms);
}

static bool knows_peer_mac(const struct route *route)
{
	return (route->link == LINK_UDP || route->link == LINK_ETHERNET) &&
	       memcmp(route->peer_mac, (uint8_t[MAC_SIZE]){ 0 }, MAC_SIZE) != 0;
}

int command_resolve_route(struct command *command)
{
	struct cm_id *id = command->id;
	struct port_info info;

	if (id->state != ID_ADDRESS_RESOLVED)
		return refuse(
			EINVAL,
			"rdma_cm: resolve_route refused: the address is not resolved, or the route already is");
	if (!command->resolve_route.timeout_ms &&
	    mistake(EINVAL, "rdma_cm: resolve_route has a timeout of 0"))
		return EINVAL;

	int err = id_check_route(id);

	if (err)
		return err;
	if (in_subnet())
		return subnet_find_path(id, command->resolve_route.timeout_ms);
	if (!id_raise(id, UCM_ROUTE_RESOLVED, 0))
		return ENOMEM;
	if (knows_peer_mac(&id->route))
		id_call(id, CM_COMMAND_ROUTE, &(struct message){ .cm.from = id->route });
	id->route.traffic_class = id->tos;
	port_info_get(&info, false);
	vlan_map_apply(&info, &id->route);
	id->state = ID_ROUTE_RESOLVED;
	return 0;
}

static int set_option(struct cm_id *id, uint32_t name, uint32_t value)
{
	switch (name) {
	case RDMA_OPTION_ID_TOS:
		id->tos = (uint8_t)value;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		if (id->state != ID_IDLE && (!value || id->state == ID_LISTENING))
			return refuse(EINVAL, "rdma_cm: REUSEADDR cannot change this late");
		id->source.reuse = value;
		break;
	case RDMA_OPTION_ID_AFONLY:
		if (id->state > ID_BOUND)
			return refuse(EINVAL, "rdma_cm: AFONLY cannot change this late");
		id->source.one_family = value;
		id->one_family_set = true;
		break;
	default:
		if (id_is_datagram(id))
			return refuse(EINVAL, "rdma_cm: only a connected id has an ACK timeout");
		if (id->qp_type == IBV_QPT_XRC_RECV &&
		    mistake(EINVAL, "rdma_cm: the id of an XRC receive QP has no ACK timeout"))
			return EINVAL;
		id->ack_timeout = (uint8_t)MIN(value, MAX_ACK_TIMEOUT);
		id->ack_timeout_set = true;
		return 0;
	}
	return id->state == ID_BOUND ? id_call(id, CM_COMMAND_OPTIONS,
					       &(struct message){ .cm.address = id->source })
				     : 0;
}

int command_set_option(struct command *command)
{
	const struct rdma_ucm_set_option *option = &command->option;
	bool is_byte = option->optname == RDMA_OPTION_ID_TOS ||
		       option->optname == RDMA_OPTION_ID_ACK_TIMEOUT;
	union {
		uint8_t byte;
		uint32_t word;
	} value;

	if (option->level == RDMA_OPTION_IB && option->optname == RDMA_OPTION_IB_PATH)
		return refuse(EOPNOTSUPP, "rdma_cm: InfiniBand path records are not supported");
	if (option->level != RDMA_OPTION_ID || option->optname > RDMA_OPTION_ID_ACK_TIMEOUT)
		return refuse(ENOSYS, "rdma_cm: there is no option %u at level %u", option->optname,
			      option->level);
	if (option->optlen != (is_byte ? sizeof(value.byte) : sizeof(value.word)))
		return refuse(EINVAL, "rdma_cm: option %u cannot have %u bytes", option->optname,
			      option->optlen);
	if (!guard_copy(&value, (const void *)(uintptr_t)option->optval, option->optlen,
			COPY_PLAIN))
		return EFAULT;
	return set_option(command->id, option->optname, is_byte ? value.byte : value.word);
}

int command_write_event(struct command *command)
{
	const struct write_cm_event *request = &command->write_event;

	if (request->event != UCM_USER && request->event != UCM_INTERNAL)
		return refuse(EINVAL, "rdma_cm: a program cannot write event %u", request->event);

	struct id_event *event = id_raise(command->id, request->event, (int)request->status);
	if (event)
		memcpy(&event->response.param, &request->argument, sizeof(request->argument));
	return event ? 0 : ENOMEM;
}

static int check_join(const struct cm_id *id, const union socket_address *address)
{
	const struct settings *settings = settings_get();
	struct in6_addr group = gid_from_socket(address);
	sa_family_t family = address->any.sa_family;

	if (!id_is_datagram(id) || id->gid_index < 0 || id->state > ID_ADDRESS_RESOLVED ||
	    (family != AF_INET && family != AF_INET6) ||
	    !(gid_is_multicast(&group) || (in_subnet() && gid_is_wildcard(&group))))
		return refuse(
			EINVAL,
			"rdma_cm: join refused: it needs a multicast address, and a UDP id that has a device");
	if (id->state == ID_RESOLVING &&
	    mistake(EINVAL, "rdma_cm: an id joins a group before its address is resolved"))
		return EINVAL;
	if (id_check_route(id))
		return ENODEV;
	if (family == AF_INET6 && !settings->infiniband && settings->cm_roce != 1)
		return mistake(ENOTSUPP, "rdma_cm: Linux joins no IPv6 group on RoCE v2");
	return 0;
}

/* Without a subnet the group is the address, and packets flow once a QP is attached. */
static int name_group(struct membership *membership, struct in6_addr group)
{
	const struct cm_id *id = membership->id;
	struct id_event *event = membership_raise(membership, 0);

	if (!event)
		return ENOMEM;

	struct rdma_ucm_ud_param *param = &event->response.param.ud;

	*param = (struct rdma_ucm_ud_param){ .qp_num = QPN_MULTICAST,
					     .qkey = id->qkey,
					     .ah_attr = id_address_vector(id) };
	param->ah_attr.is_global = 1;
	param->ah_attr.dlid = settings_get()->infiniband ? MULTICAST_LID : 0;
	param->ah_attr.grh.hop_limit = DEFAULT_HOP_LIMIT;
	param->ah_attr.grh.traffic_class = id->tos;
	/* RoCE v1 has no IPv4 header, so Linux makes such a group a global IPv6 one. */
	if (gid_is_ipv4(&group) && settings_get()->cm_roce == 1)
		group.s6_addr16[0] = htons(GLOBAL_MULTICAST_PREFIX);
	memcpy(param->ah_attr.grh.dgid, &group, sizeof(group));
	return 0;
}

static int join(struct command *command, uint64_t response, uint64_t uid,
		const union socket_address *address, bool only_sends)
{
	struct in6_addr group = gid_from_socket(address);
	int err = check_join(command->id, address);

	if (err)
		return err;

	struct membership *membership = membership_create(command->id, uid);

	if (!membership)
		return ENOMEM;
	err = in_subnet() ? subnet_join(membership, &group, only_sends)
			  : name_group(membership, group);
	if (!err)
		err = command_respond(command, response, &membership->number,
				      sizeof(membership->number));
	if (err)
		membership_destroy(membership);
	return err;
}

int command_join_ip(struct command *command)
{
	return join(command, command->join_ip.response, command->join_ip.uid,
		    as_address(&command->join_ip.addr), false);
}

int command_join(struct command *command)
{
	if (command->join.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return refuse(EINVAL, "rdma_cm: join refused: unknown flags");
	return check_size(&command->join.addr, command->join.addr_size, 0)
		       ?: join(command, command->join.response, command->join.uid,
			       as_address(&command->join.addr),
			       command->join.join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
}

int command_leave(struct command *command)
{
	struct membership *membership = membership_find(command->channel, command->destroy.id);

	if (!membership)
		return refuse(ENOENT, "rdma_cm: leave refused: there is no such membership");

	uint32_t reported = membership->events_reported;

	membership_destroy(membership);
	return command_respond(command, command->destroy.response, &reported, sizeof(reported));
}
