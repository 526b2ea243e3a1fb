/* The agent's event loop, on epoll. */
#include "agent/core/watch.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/sys.h"

static int epoll_fd = -1;

static int control(struct watch *watch, int operation, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (epoll_fd < 0)
		epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	return epoll_ctl(epoll_fd, operation, watch->fd, &event) ? errno : 0;
}

int watch_add(struct watch *watch, int fd, void (*ready)(struct watch *watch))
{
	*watch = (struct watch){ fd, ready };
	return control(watch, EPOLL_CTL_ADD, EPOLLIN);
}

void watch_writable(struct watch *watch, bool wanted)
{
	control(watch, EPOLL_CTL_MOD, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

int watch_detach(struct watch *watch)
{
	int fd = watch->fd;

	if (fd >= 0)
		control(watch, EPOLL_CTL_DEL, 0);
	watch->fd = -1;
	return fd;
}

void watch_close(struct watch *watch)
{
	fd_close(watch_detach(watch));
}

/* One at a time, so that a handler may free any other watch. */
void watch_dispatch(nanos timeout)
{
	int milliseconds = timeout == NEVER
				   ? -1
				   : (int)MIN((timeout + MILLISECOND - 1) / MILLISECOND, INT32_MAX);
	struct epoll_event event;

	if (epoll_wait(epoll_fd, &event, 1, milliseconds) == 1) {
		struct watch *watch = event.data.ptr;

		watch->ready(watch);
	}
}
