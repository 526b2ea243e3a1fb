/* Takes every packet, and delivers none. */
#include "link/blackhole.h"

#include "base/log.h"

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)packet;
	*buffer = (struct tx_buffer){ container_of(link, struct blackhole, link)->payload };
}

static void commit(struct link *link, const struct packet *packet)
{
	count(container_of(link, struct blackhole, link)->counters, COUNT_XMIT_DISCARDS);
	explain("QP %#x: dropped %s: QP %#x is not at LID %u, or is of another link layer",
		packet->src_qp, packet_name(packet), packet->dest_qp, packet->route->dlid);
}

void blackhole_init(struct blackhole *hole, struct counters *counters)
{
	static const struct link_ops ops = { reserve, commit };
	/* No delivery is ever reported, so a request times out as it does for a peer that is gone.
	 */
	static const struct link_caps caps = { DELIVERY_BY_INDEX };

	hole->link = (struct link){ &ops, &caps };
	hole->counters = counters;
}
