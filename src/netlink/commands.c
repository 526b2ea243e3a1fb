/* Hands each RDMA netlink request to the function for its command. */
#include "netlink/commands.h"

#include <string.h>

#include "base/log.h"
#include "netlink/devices.h"
#include "netlink/devlink.h"
#include "netlink/resources.h"
#include "netlink/statistics.h"

typedef int command(const struct request *request, struct reply *reply);

/* All that only read. Those that change something, and a driver's raw dumps, are absent. */
static const struct {
	command *get, *dump;
} commands[] = {
	[RDMA_NLDEV_CMD_GET] = { devices_get, devices_dump },
	[RDMA_NLDEV_CMD_PORT_GET] = { devices_get_port, devices_dump_ports },
	[RDMA_NLDEV_CMD_SYS_GET] = { devices_get_system },
	[RDMA_NLDEV_CMD_GET_CHARDEV] = { devices_get_file },
	[RDMA_NLDEV_CMD_RES_GET] = { resources_get_summary, resources_dump_summaries },
	[RDMA_NLDEV_CMD_RES_PD_GET] = { resources_get, resources_dump },
	[RDMA_NLDEV_CMD_RES_CQ_GET] = { resources_get, resources_dump },
	[RDMA_NLDEV_CMD_RES_QP_GET] = { resources_get, resources_dump },
	[RDMA_NLDEV_CMD_RES_CM_ID_GET] = { resources_get, resources_dump },
	[RDMA_NLDEV_CMD_RES_MR_GET] = { resources_get, resources_dump },
	[RDMA_NLDEV_CMD_RES_CTX_GET] = { resources_get, resources_dump },
	[RDMA_NLDEV_CMD_RES_SRQ_GET] = { resources_get, resources_dump },
	[RDMA_NLDEV_CMD_STAT_GET] = { statistics_get, statistics_dump },
	[NLDEV_CMD_STAT_GET_STATUS] = { statistics_get_names },
};

static int run(const char *body, size_t size, struct reply *reply)
{
	uint32_t client = RDMA_NL_GET_CLIENT(reply->request.nlmsg_type);
	uint32_t op = RDMA_NL_GET_OP(reply->request.nlmsg_type);
	struct request request;

	if (devlink_is_asking())
		return devlink_answer(body, size, reply);
	if (client < RDMA_NL_IWCM || client > RDMA_NL_NLDEV)
		return refuse(EINVAL, "netlink: request refused: there is no client %u", client);
	if (client != RDMA_NL_NLDEV || op >= ARRAY_SIZE(commands) || !commands[op].get)
		return refuse(EOPNOTSUPP,
			      "netlink: command %u of client %u refused: urnic only lists devices, "
			      "objects and counters",
			      op, client);

	command *chosen = reply_is_dump(reply) ? commands[op].dump : commands[op].get;

	if (!chosen)
		return refuse(EINVAL, "netlink: request refused: command %u has no dump", op);
	return request_parse(&request, body, size) ?: chosen(&request, reply);
}

size_t commands_answer(const char *bytes, size_t size, struct reply *reply)
{
	const struct nlmsghdr *header = &reply->request;

	memcpy(&reply->request, bytes, MIN(size, sizeof(*header)));
	if (header->nlmsg_len < sizeof(*header) || header->nlmsg_len > size) {
		reply_status(reply,
			     refuse(EINVAL, "netlink: request refused: its length is wrong"));
		return size;
	}

	/* Anything else is only acknowledged. */
	bool is_command =
		header->nlmsg_flags & NLM_F_REQUEST && header->nlmsg_type >= NLMSG_MIN_TYPE;
	int err = 0;

	if (is_command)
		err = run(bytes + sizeof(*header), header->nlmsg_len - sizeof(*header), reply);
	if (!err && is_command && reply_is_dump(reply))
		reply_done(reply);
	else if (err || header->nlmsg_flags & NLM_F_ACK)
		reply_status(reply, err);
	if (reply->failed)
		reply_status(reply, ENOMEM);

	size_t next = NLMSG_ALIGN(header->nlmsg_len);

	/* Less than a header after a request is padding. */
	return next + sizeof(*header) <= size ? next : size;
}
