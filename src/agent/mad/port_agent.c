/* Gathers a port's facts for its answers. A subnet's ports answer from the fabric's model. */
#include "agent/mad/port_agent.h"

#include "abi/port_view.h"
#include "agent/core/lanes.h"
#include "base/log.h"
#include "fabric/sma.h"
#include "host/interfaces.h"

/* The device's own counters take what a Set has cleared, since the lanes' only grow. */
static void note_cleared(uint32_t device, const struct counters *before,
			 const struct counters *after)
{
	for (int i = 0; i < COUNTERS; i++)
		count_by(device_counters(device), i, after->value[i] - before->value[i]);
}

static bool answer_plainly(struct datagram *datagram)
{
	uint32_t device = datagram->device;
	bool is_own = link_is_local(datagram->route.link);
	struct port_facts facts = { .lid = device_lid(device),
				    .last_port = 1,
				    .active = !device_is_down(device),
				    .may_set = is_own || in_subnet() };

	if (class_is_subnet(datagram->bytes[MAD_CLASS]))
		facts.guid = device_guid(interfaces_lone_guid(), device);
	lanes_sum_counters(device, &facts.counters);

	struct counters before = facts.counters;
	bool answered = management_answer(datagram->bytes, &facts);

	note_cleared(device, &before, &facts.counters);
	return answered;
}

static const char *device_prefix(void)
{
	return list_empty(&clients) ? "" : list_first(&clients, struct client, node)->hello.name;
}

static bool answer_in_subnet(const struct datagram *request)
{
	struct datagram response = *request;
	uint32_t device = request->device;
	char description[NODE_NAME_SIZE + 1];
	struct counters counters;

	lanes_sum_counters(device, &counters);

	struct sma sma = {
		.fabric = subnet_of(device),
		.node = lab_host,
		.query = { .entry = 1,
			   .wrong_pkeys = counters.value[COUNT_BAD_PKEY],
			   .wrong_qkeys = counters.value[COUNT_BAD_QKEY] },
		.now = sys_now(),
		.description = subnet_description(description, device_prefix(), device),
		.function = subnet_function(device),
		.node_guid = device_guid(lab_fabrics->nodes[lab_host].guid, device),
		.port_guid = subnet_guid(lab_host, device),
	};

	if (!sma_answer(&sma, response.bytes))
		return drop(
			device_counters(device), COUNT_VL15_DROPPED,
			"QP0: dropped a datagram with method %#x: nobody awaits it, or its M_Key is wrong",
			request->bytes[MAD_METHOD]);
	post_turn(&response);
	post_send(&response);
	sma_finish(&sma, request->bytes, response.bytes);
	return true;
}

bool port_agent_answer(const struct datagram *request)
{
	struct datagram response = *request;

	if (request->route.link == LINK_SUBNET && class_is_subnet(request->bytes[MAD_CLASS]))
		return answer_in_subnet(request);
	if (!answer_plainly(&response))
		return drop(
			device_counters(request->device), COUNT_FOREIGN,
			"dropped a management datagram of class %#x and method %#x: nobody awaits it",
			request->bytes[MAD_CLASS], request->bytes[MAD_METHOD]);
	post_turn(&response);
	post_send(&response);
	return true;
}
