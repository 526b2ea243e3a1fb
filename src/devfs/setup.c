/* The commands that create an id, give it addresses and options, and join it to groups. */
#include <infiniband/verbs.h>

#include "devfs/addresses.h"
#include "devfs/command.h"
#include "host/interfaces.h"
#include "host/vlan.h"
#include "memory/guard.h"

#define MAX_ACK_TIMEOUT 31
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

int command_bind_ip(struct command *command)
{
	return id_bind(command->id, as_address(&command->bind_ip.addr));
}

int command_bind(struct command *command)
{
	return id_bind(command->id, as_address(&command->bind.addr));
}

int command_resolve_ip(struct command *command)
{
	return id_resolve(command->id, as_address(&command->resolve_ip.src_addr),
			  as_address(&command->resolve_ip.dst_addr),
			  command->resolve_ip.timeout_ms);
}

int command_resolve(struct command *command)
{
	return id_resolve(command->id, as_address(&command->resolve.src_addr),
			  as_address(&command->resolve.dst_addr), command->resolve.timeout_ms);
}

int command_resolve_route(struct command *command)
{
	struct cm_id *id = command->id;
	struct port_info info;

	if (id->state != ID_ADDRESS_RESOLVED)
		return refuse(
			EINVAL,
			"rdma_cm: resolve_route refused: the address is not resolved, or the route already is");
	if (!id_raise(id, UCM_ROUTE_RESOLVED, 0))
		return ENOMEM;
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

	if (option->level == RDMA_OPTION_IB)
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

/* On RoCE the group is the address, and packets flow once a QP is attached: so a join only names
 * it. */
static int join(struct command *command, uint64_t response, uint64_t uid,
		const union socket_address *address)
{
	struct cm_id *id = command->id;
	struct in6_addr group = gid_from_socket(address);
	bool is_ip = address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6;

	if (!id_is_datagram(id) || id->gid_index < 0 || id->state > ID_ADDRESS_RESOLVED || !is_ip ||
	    !gid_is_multicast(&group))
		return refuse(
			EINVAL,
			"rdma_cm: join refused: it needs a multicast address, and a UDP id that has a device");

	struct membership *membership = membership_create(id);
	struct id_event *event = membership ? id_raise(id, UCM_MULTICAST_JOIN, 0) : NULL;
	int err = event ? command_respond(command, response, &membership->number,
					  sizeof(membership->number))
			: ENOMEM;

	if (event) {
		struct rdma_ucm_ud_param *param = &event->response.param.ud;

		event->membership = membership;
		event->response.uid = uid;
		event->response.id = membership->number;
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
	}
	if (err && membership)
		membership_destroy(membership);
	return err;
}

int command_join_ip(struct command *command)
{
	return join(command, command->join_ip.response, command->join_ip.uid,
		    as_address(&command->join_ip.addr));
}

int command_join(struct command *command)
{
	if (command->join.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return refuse(EINVAL, "rdma_cm: join refused: unknown flags");
	return join(command, command->join.response, command->join.uid,
		    as_address(&command->join.addr));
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
