/* Sends without blocking, and queues what the client's socket cannot take yet. */
#include "agent/core/outbox.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"

struct queued {
	struct list node;
	struct message message;
};

void outbox_init(struct outbox *outbox)
{
	outbox->socket.fd = -1;
	list_init(&outbox->waiting);
}

void outbox_close(struct outbox *outbox)
{
	loop_close(&outbox->socket);
	list_for_each_safe(queued, &outbox->waiting, struct queued, node)
		free(queued);
	list_init(&outbox->waiting);
}

/* Returns false if the message has to wait: the socket is full, or the kernel is short of memory.
 */
static bool try_send(const struct outbox *outbox, const struct message *message)
{
	int err = message_send(outbox->socket.fd, message, NULL);

	return !err || err == ECONNRESET;
}

static void on_ready(struct input *input)
{
	struct outbox *outbox = container_of(input, struct outbox, socket);

	/* A client never writes here, so input is its end. */
	if (sys_wait(input->fd, POLLIN, 0)) {
		outbox_close(outbox);
		return;
	}
	list_for_each_safe(queued, &outbox->waiting, struct queued, node) {
		if (!try_send(outbox, &queued->message))
			return;
		list_remove(&queued->node);
		free(queued);
	}
	loop_want_writable(input, false);
}

int outbox_open(struct outbox *outbox)
{
	int ends[2];

	outbox_close(outbox);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;
	fcntl(ends[0], F_SETFL, O_NONBLOCK);

	int err = loop_add(&outbox->socket, ends[0], on_ready);
	if (err)
		fd_close(ends[1]);
	return err ? minus_one_with(err) : ends[1];
}

void outbox_send(struct outbox *outbox, const struct message *message)
{
	if (outbox->socket.fd < 0 || (list_empty(&outbox->waiting) && try_send(outbox, message)))
		return;

	struct queued *queued = malloc(sizeof(*queued));

	/* Rather than lose an event, let the client know that it has lost us. */
	if (!queued) {
		outbox_close(outbox);
		return;
	}
	queued->message = *message;
	list_append(&outbox->waiting, &queued->node);
	loop_want_writable(&outbox->socket, true);
}
