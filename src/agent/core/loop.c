/* The agent's event loop, on epoll. */
#include "agent/core/loop.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/sys.h"

static int epoll_fd = -1;

static int control(struct input *input, int operation, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = input };

	if (epoll_fd < 0)
		epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	return epoll_ctl(epoll_fd, operation, input->fd, &event) ? errno : 0;
}

int loop_add(struct input *input, int fd, void (*ready)(struct input *input))
{
	*input = (struct input){ fd, ready };
	return control(input, EPOLL_CTL_ADD, EPOLLIN);
}

void loop_want_writable(struct input *input, bool wanted)
{
	control(input, EPOLL_CTL_MOD, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

int loop_detach(struct input *input)
{
	int fd = input->fd;

	if (fd >= 0)
		control(input, EPOLL_CTL_DEL, 0);
	input->fd = -1;
	return fd;
}

void loop_close(struct input *input)
{
	fd_close(loop_detach(input));
}

/* One at a time, so that a handler may free any other input. */
void loop_dispatch(nanos timeout)
{
	int milliseconds = timeout == NEVER
				   ? -1
				   : (int)MIN((timeout + MILLISECOND - 1) / MILLISECOND, INT32_MAX);
	struct epoll_event event;

	if (epoll_wait(epoll_fd, &event, 1, milliseconds) == 1) {
		struct input *input = event.data.ptr;

		input->ready(input);
	}
}
