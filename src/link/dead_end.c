#include "link/dead_end.h"

#include "base/log.h"

static void reserve(struct link *link, const struct packet *packet, struct room *room)
{
	(void)packet;
	*room = (struct room){ .payload = link->dead_end->bin };
}

static void commit(struct link *link, const struct packet *packet)
{
	count(link->dead_end->counters, COUNT_XMIT_DISCARDS);
	if (link == &link->dead_end->link)
		explain("QP %#x: dropped %s: QP %#x is not at LID %u, or is of another link layer",
			packet->src_qp, packet_name(packet), packet->dest_qp, packet->route->dlid);
	else
		explain("QP %#x: dropped %s: the port is down", packet->src_qp,
			packet_name(packet));
}

void link_cut(struct link *link, struct dead_end *end)
{
	link->reserve = reserve;
	link->commit = commit;
	link->send_small = NULL;
	link->dead_end = end;
}

void dead_end_init(struct dead_end *end, struct counters *counters)
{
	end->counters = counters;
	link_cut(&end->link, end);
}
