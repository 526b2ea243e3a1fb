/* Keeps a lane's sockets, and their places in the progress thread's epoll set. */
#include "device/sockets.h"

#include <sys/epoll.h>

int lane_epoll_socket(const struct lane *lane, int operation, int fd)
{
	struct epoll_event event = { .events = lane->sockets_armed ? EPOLLIN : 0,
				     .data.u32 = lane->index };

	return epoll_ctl(lane->commons->epoll_fd, operation, fd, &event) ? errno : 0;
}

static void close_socket(struct lane *lane, uint32_t place)
{
	/* The agent holds a lent socket open, so closing it would leave it in the set. */
	lane_epoll_socket(lane, EPOLL_CTL_DEL, lane->sockets[place].fd);
	fd_drop(&lane->sockets[place].fd);
	lane->sockets[place] = lane->sockets[--lane->socket_count];
	fd_keep(&lane->sockets[place].fd, lane->sockets[place].fd);
}

int lane_add_socket(struct lane *lane, struct lane_socket socket)
{
	if (lane->socket_count == MAX_LANE_SOCKETS) {
		fd_close(socket.fd);
		return ENOMEM;
	}

	struct lane_socket *place = &lane->sockets[lane->socket_count];

	*place = socket;
	fd_keep(&place->fd, socket.fd);

	int err = lane_epoll_socket(lane, EPOLL_CTL_ADD, place->fd);

	if (err)
		fd_drop(&place->fd);
	lane->socket_count += !err;
	return err;
}

void lane_remove_sockets(struct lane *lane, enum socket_kind kind, const struct in6_addr *group)
{
	for (uint32_t i = lane->socket_count; i--;)
		if (lane->sockets[i].kind == kind && gid_equal(&lane->sockets[i].group, group))
			close_socket(lane, i);
}

void lane_close_sockets(struct lane *lane)
{
	while (lane->socket_count)
		close_socket(lane, lane->socket_count - 1);
}
