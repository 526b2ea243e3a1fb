/* The commands that read an id's addresses, its path, and the attributes for its QP. */
#include <infiniband/verbs.h>

#include "client/plugs.h"
#include "devfs/addresses.h"
#include "devfs/command.h"
#include "host/interfaces.h"
#include "memory/region.h"
#include "wire/bytes.h"

/* A struct sockaddr_ib, in bytes. */
#define SOCKADDR_IB_SIZE 48
#define SOCKADDR_IB_PKEY 2
#define SOCKADDR_IB_GID 8

/* Without a subnet, a path never leaves its port. */
static uint16_t source_lid(const struct cm_id *id)
{
	return id->route.link == LINK_SUBNET ? id->route.slid : id->route.dlid;
}

static __be64 guid_of(const struct cm_id *id)
{
	struct port_info info;

	port_info_get(&info, false);
	return id->gid_index < 0 ? 0 : htobe64(device_guid(info.guid, id->route.device));
}

static bool has_peer(const struct cm_id *id)
{
	return id->state >= ID_ADDRESS_RESOLVED && id->state != ID_LISTENING;
}

static bool has_path(const struct cm_id *id)
{
	return has_peer(id) && id->state >= ID_ROUTE_RESOLVED;
}

/* Each returns the address's size, or 0 if the id has none. */
static uint16_t write_endpoint(const struct cm_id *id, const struct ip_endpoint *endpoint,
			       bool exists, void *to)
{
	union socket_address address;
	socklen_t size =
		exists ? gid_to_socket(&endpoint->address, endpoint->port, id->scope, &address) : 0;

	memcpy(to, &address, size);
	return (uint16_t)size;
}

static uint16_t write_gid(const struct cm_id *id, const struct in6_addr *gid, void *to)
{
	*(sa_family_t *)to = AF_IB;
	put16((uint8_t *)to + SOCKADDR_IB_PKEY, route_pkey(&id->route));
	memcpy((char *)to + SOCKADDR_IB_GID, gid, sizeof(*gid));
	return SOCKADDR_IB_SIZE;
}

static uint8_t packet_lifetime(const struct cm_id *id)
{
	return id->ack_timeout ? id->ack_timeout - 1 : 0;
}

int command_query_route(struct command *command)
{
	const struct cm_id *id = command->id;
	struct rdma_ucm_query_route_resp response = { .node_guid = guid_of(id),
						      .num_paths = has_path(id),
						      .port_num = id->gid_index >= 0,
						      .ibdev_index = plugs_index(id->route.device,
										 id->life) };
	struct ib_user_path_rec *path = &response.ib_route[0];

	*path = (struct ib_user_path_rec){
		.dlid = htobe16(id->route.dlid),
		.slid = htobe16(source_lid(id)),
		.flow_label = htobe32(id->route.flow_label),
		.reversible = 1,
		.mtu = id->mtu,
		.pkey = htobe16(route_pkey(&id->route)),
		.hop_limit = id->route.hop_limit,
		.traffic_class = id->route.traffic_class,
		.numb_path = 1,
		.sl = id->route.sl,
		.mtu_selector = SELECTOR_EXACTLY,
		.rate_selector = SELECTOR_EXACTLY,
		.rate = id->rate,
		.packet_life_time_selector = SELECTOR_EXACTLY,
		.packet_life_time = packet_lifetime(id),
	};
	memcpy(path->sgid, &id->route.sgid, sizeof(path->sgid));
	memcpy(path->dgid, &id->route.dgid, sizeof(path->dgid));
	write_endpoint(id, &id->source.endpoint, id->state != ID_IDLE, &response.src_addr);
	write_endpoint(id, &id->destination, has_peer(id), &response.dst_addr);
	return command_respond(command, command->query.response, &response, sizeof(response));
}

static int query_path(struct command *command)
{
	const struct cm_id *id = command->id;
	struct {
		uint32_t num_paths, reserved;
		struct ib_path_rec_data data;
	} response = { .num_paths = has_path(id),
		       .data.flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL };
	uint8_t *record = (uint8_t *)response.data.path_rec;

	memcpy(record + PATH_AT_DGID, &id->route.dgid, sizeof(struct in6_addr));
	memcpy(record + PATH_AT_SGID, &id->route.sgid, sizeof(struct in6_addr));
	put16(record + PATH_AT_DLID, id->route.dlid);
	put16(record + PATH_AT_SLID, source_lid(id));
	put32(record + PATH_AT_FLOW_AND_HOPS, id->route.flow_label << 8 | id->route.hop_limit);
	record[PATH_AT_TRAFFIC_CLASS] = id->route.traffic_class;
	record[PATH_AT_COUNT] = PATH_REVERSIBLE | 1;
	put16(record + PATH_AT_PKEY, route_pkey(&id->route));
	put16(record + PATH_AT_SL, id->route.sl);
	record[PATH_AT_MTU] = SELECTOR_EXACTLY << SELECTOR_SHIFT | id->mtu;
	record[PATH_AT_RATE] = SELECTOR_EXACTLY << SELECTOR_SHIFT | id->rate;
	record[PATH_AT_LIFETIME] = SELECTOR_EXACTLY << SELECTOR_SHIFT | packet_lifetime(id);
	return command_respond(command, command->query.response, &response, sizeof(response));
}

int command_query(struct command *command)
{
	const struct cm_id *id = command->id;
	struct rdma_ucm_query_addr_resp response = { .node_guid = guid_of(id),
						     .port_num = id->gid_index >= 0,
						     .pkey = htobe16(route_pkey(&id->route)),
						     .ibdev_index = plugs_index(id->route.device,
										id->life) };

	if (command->query.option != RDMA_USER_CM_QUERY_PATH &&
	    command->query.option <= RDMA_USER_CM_QUERY_GID &&
	    command->response_size < offsetof(struct rdma_ucm_query_addr_resp, ibdev_index) &&
	    mistake(ENOSPC, "rdma_cm: a query has no room for its addresses"))
		return ENOSPC;
	switch (command->query.option) {
	case RDMA_USER_CM_QUERY_ADDR:
		response.src_size = write_endpoint(id, &id->source.endpoint, id->state != ID_IDLE,
						   &response.src_addr);
		response.dst_size =
			write_endpoint(id, &id->destination, has_peer(id), &response.dst_addr);
		break;
	case RDMA_USER_CM_QUERY_GID:
		response.src_size = write_gid(id, &id->route.sgid, &response.src_addr);
		response.dst_size = write_gid(id, &id->route.dgid, &response.dst_addr);
		break;
	case RDMA_USER_CM_QUERY_PATH:
		return query_path(command);
	default:
		return refuse(ENOSYS, "rdma_cm: there is no query %u", command->query.option);
	}
	return command_respond(command, command->query.response, &response, sizeof(response));
}

/* A peer may write once there is a connection, and read only if we have resources for that. */
static uint32_t rights(const struct cm_id *id)
{
	if (id->state != ID_CONNECTING)
		return 0;
	if (!id->agreed.responder_resources)
		return IBV_ACCESS_REMOTE_WRITE;
	return REMOTE_RIGHTS | (device_limit(LIMIT_FLUSH) ? FLUSH_RIGHTS : 0);
}

static uint32_t attributes_for(const struct cm_id *id, uint32_t state)
{
	/* Before there is a connection, Linux answers for INIT, whichever state is asked for. */
	if (id_is_datagram(id) || state == IBV_QPS_INIT || id->state < ID_LISTENING)
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (id_is_datagram(id) ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (id->agreed.known && state == IBV_QPS_RTR)
		return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (id->agreed.known && state == IBV_QPS_RTS)
		return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	return 0;
}

int command_qp_attr(struct command *command)
{
	const struct cm_id *id = command->id;
	const struct agreement *agreed = &id->agreed;
	struct ib_uverbs_qp_attr attr = {
		.qp_attr_mask = attributes_for(id, command->qp_attr.qp_state),
		.qp_state = command->qp_attr.qp_state,
		.path_mtu = id->mtu,
		.qkey = id->qkey,
		.rq_psn = agreed->own_psn,
		.sq_psn = agreed->remote_psn,
		.dest_qp_num = agreed->remote_qpn,
		.qp_access_flags = rights(id),
		.ah_attr = id_address_vector(id),
		.max_rd_atomic = agreed->initiator_depth,
		.max_dest_rd_atomic = agreed->responder_resources,
		.pkey_index =
			id->route.link == LINK_SUBNET
				? (uint16_t)MAX(subnet_find_pkey(id->route.device, id->route.pkey),
						0)
				: 0,
		.port_num = 1,
		.timeout = id->ack_timeout,
		.retry_cnt = agreed->retry_count,
		.rnr_retry = agreed->rnr_retry_count,
	};

	if (id->gid_index < 0 || !attr.qp_attr_mask || attr.qp_state > IBV_QPS_ERR)
		return refuse(EINVAL, "rdma_cm: the id has no attributes yet for QP state %u",
			      attr.qp_state);
	if (!id_is_datagram(id) && id->state == ID_LISTENING &&
	    mistake(EINVAL, "rdma_cm: a QP is set up for an id that listens"))
		return EINVAL;
	/* The peer may end it at any moment, so this is no mistake for --check to name. */
	if (!id_is_datagram(id) && id->ended && strict)
		return refuse(EINVAL,
			      "rdma_cm: no QP can be set up for an id whose connection has ended");
	return command_respond(command, command->qp_attr.response, &attr, sizeof(attr));
}
