#include "link/blackhole.h"

#include "base/log.h"

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)packet;
	*buffer = (struct tx_buffer){ .payload = link->blackhole->bin };
}

static void commit(struct link *link, const struct packet *packet)
{
	count(link->blackhole->counters, COUNT_XMIT_DISCARDS);
	if (link == &link->blackhole->link)
		explain("QP %#x: dropped %s: QP %#x is not at LID %u, or is of another link layer",
			packet->src_qp, packet_name(packet), packet->dest_qp, packet->route->dlid);
	else
		explain("QP %#x: dropped %s: the port is down", packet->src_qp,
			packet_name(packet));
}

void link_cut(struct link *link, struct blackhole *end)
{
	link->reserve = reserve;
	link->commit = commit;
	link->send_small = NULL;
	link->blackhole = end;
}

void blackhole_init(struct blackhole *end, struct counters *counters)
{
	end->counters = counters;
	link_cut(&end->link, end);
}
