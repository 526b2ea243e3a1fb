/* Follows the kernel's neighbour table, and tells the ids whose peer has another MAC address. */
#include "agent/cm/neighbours.h"

#include <errno.h>

#include "agent/cm/notices.h"
#include "base/fd.h"

static struct input table_news = { .fd = -1 };

static void compare(struct endpoint *endpoint, const struct host_neighbour *now)
{
	struct host_neighbour *known = &endpoint->neighbour;

	if (known->ifindex != now->ifindex || !gid_equal(&known->address, &now->address) ||
	    !memcmp(known->mac, now->mac, MAC_SIZE))
		return;
	*known = *now;
	endpoint_tell(endpoint, CM_NOTICE_PEER_MOVED, NULL);
}

/* Without `news`, it asks the kernel about each peer. */
static void compare_all(const struct host_neighbour *news)
{
	list_for_each(client, &clients, struct client, node) {
		list_for_each(endpoint, &client->endpoints, struct endpoint, client_node) {
			struct host_neighbour now = endpoint->neighbour;

			if (now.ifindex &&
			    (news || !kernel_neighbour(&now.address, now.ifindex, now.mac)))
				compare(endpoint, news ?: &now);
		}
	}
}

static void on_change(struct input *input)
{
	struct host_neighbour news;
	int err;

	while (!(err = kernel_next_neighbour(input->fd, &news)) || err == ENOBUFS)
		compare_all(err ? NULL : &news);
	notices_commit();
}

void neighbours_follow(void)
{
	int fd = table_news.fd < 0 ? kernel_follow_neighbours() : -1;

	if (fd >= 0 && loop_add(&table_news, fd, on_change)) {
		fd_close(fd);
		table_news.fd = -1;
	}
}
