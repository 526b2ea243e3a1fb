/* Counts a packet along its path. */
#include "fabric/path.h"

static void count_traffic(struct fabric_port *port, enum counter packets, enum counter bytes,
			  uint32_t size)
{
	if (!node_is_switch(port->node))
		return;
	fabric_count(port, packets, 1);
	fabric_count(port, bytes, size);
}

void path_count(struct fabric *fabric, const struct fabric_path *path, uint32_t bytes)
{
	for (uint32_t i = 0; i < path->count; i++) {
		struct fabric_port *out = &fabric->ports[path->hops[i]];

		count_traffic(out, COUNT_XMIT_PACKETS, COUNT_XMIT_BYTES, bytes);
		count_traffic(&fabric->ports[out->peer], COUNT_RCV_PACKETS, COUNT_RCV_BYTES, bytes);
	}
	if (path->end == PATH_NO_ROUTE || path->end == PATH_LOOPS)
		fabric_count(&fabric->ports[path->last], COUNT_RELAY_ERRORS, 1);
	else if (path->end == PATH_WRONG_PORT)
		fabric_count(&fabric->ports[path->last], COUNT_RCV_ERRORS, 1);
	else if (path->end == PATH_LOSS)
		fabric_count(&fabric->ports[fabric->ports[path->last].peer], COUNT_RCV_ERRORS, 1);
	else if (path->end != PATH_ARRIVES && path->end != PATH_STORM)
		fabric_count(&fabric->ports[path->last], COUNT_XMIT_DISCARDS, 1);
}

const char *path_problem(enum path_end end)
{
	static const char *const words[] = {
		[PATH_ARRIVES] = "nothing is wrong",
		[PATH_LINK_DOWN] = "its link is down",
		[PATH_NO_ROUTE] = "the switch has no route to that address",
		[PATH_LOSS] = "its link loses packets",
		[PATH_QUEUE_FULL] = "its queue is full, and the class is lossy",
		[PATH_STORM] = "a pause storm has stopped it",
		[PATH_NOT_ACTIVE] = "no subnet manager has made its link active",
		[PATH_WRONG_PORT] = "the tables lead there, but it has another LID",
		[PATH_LOOPS] = "the tables lead in a circle",
		[PATH_NO_LANE] = "the service level has no virtual lane there",
		[PATH_TOO_LONG] = "the packet exceeds its MTU",
	};

	return words[end];
}
