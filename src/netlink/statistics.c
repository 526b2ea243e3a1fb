/* Answers the netlink commands that read counters. */
#include "netlink/statistics.h"

#include "base/log.h"
#include "netlink/devices.h"
#include "netlink/resources.h"

#define FOLDER "hw_counters/"

/* With NULL, each counter has its index in place of a value. */
static void put_counters(struct reply *reply, uint32_t device, const struct counters *counters)
{
	reply_begin_device(reply, device);
	put_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, 1);

	size_t table = nest_begin(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS | NLA_F_NESTED);
	uint32_t index = 0;

	for (int i = 0; i < COUNTERS; i++) {
		if (strncmp(counter_path(i), FOLDER, strlen(FOLDER)) != 0)
			continue;

		size_t entry =
			nest_begin(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY | NLA_F_NESTED);

		put_string(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME,
			   counter_path(i) + strlen(FOLDER));
		if (counters)
			put_u64(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE,
				counter_shown(counters, i));
		else
			put_u32(reply, NLDEV_ATTR_STAT_HWCOUNTER_INDEX, index++);
		nest_end(reply, entry);
	}
	nest_end(reply, table);
}

static int get_port_counters(const struct request *request, struct reply *reply)
{
	struct message_port port;
	uint32_t device;
	int err = request_port(request, &device) ?: devices_read_port(device, &port);

	if (!err)
		put_counters(reply, device, &port.counters);
	return err;
}

static int get_qp_mode(const struct request *request, struct reply *reply)
{
	uint32_t device;

	if (request_port(request, &device))
		return EINVAL;
	if (request_has(request, RDMA_NLDEV_ATTR_STAT_COUNTER_ID))
		return refuse(ENOENT, "netlink: request refused: QPs have no sets of counters");
	reply_begin_device(reply, device);
	put_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, 1);
	put_u32(reply, RDMA_NLDEV_ATTR_STAT_MODE, RDMA_COUNTER_MODE_NONE);
	return 0;
}

/* What the request wants the counters of. */
static int read_subject(const struct request *request, uint32_t *subject)
{
	if (request_u32(request, RDMA_NLDEV_ATTR_STAT_RES, subject))
		return EINVAL;
	if (*subject != RDMA_NLDEV_ATTR_RES_QP && *subject != RDMA_NLDEV_ATTR_RES_MR)
		return refuse(
			EINVAL,
			"netlink: request refused: counters are those of a port, QPs or regions");
	return 0;
}

int statistics_get(const struct request *request, struct reply *reply)
{
	uint32_t subject;

	if (!request_has(request, RDMA_NLDEV_ATTR_STAT_RES))
		return get_port_counters(request, reply);
	if (read_subject(request, &subject))
		return EINVAL;
	return subject == RDMA_NLDEV_ATTR_RES_MR ? resources_get(request, reply)
						 : get_qp_mode(request, reply);
}

int statistics_dump(const struct request *request, struct reply *reply)
{
	uint32_t subject, device;

	if (read_subject(request, &subject) || request_device(request, &device))
		return EINVAL;
	return subject == RDMA_NLDEV_ATTR_RES_MR ? resources_dump(request, reply) : 0;
}

int statistics_get_names(const struct request *request, struct reply *reply)
{
	uint32_t device;
	int err = request_port(request, &device);

	if (!err)
		put_counters(reply, device, NULL);
	return err;
}
