#include "agent/outbox.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"

struct letter {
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
	watch_close(&outbox->socket);
	list_for_each_safe(letter, &outbox->waiting, struct letter, node)
		free(letter);
	list_init(&outbox->waiting);
}

static void on_ready(struct watch *watch)
{
	struct outbox *outbox = container_of(watch, struct outbox, socket);

	/* A client never writes here, so input is its end. */
	if (sys_wait(watch->fd, POLLIN, 0)) {
		outbox_close(outbox);
		return;
	}
	list_for_each_safe(letter, &outbox->waiting, struct letter, node) {
		if (message_send(watch->fd, &letter->message, NULL) == EAGAIN)
			return;
		list_remove(&letter->node);
		free(letter);
	}
	watch_writable(watch, false);
}

int outbox_open(struct outbox *outbox)
{
	int ends[2];

	outbox_close(outbox);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;
	fcntl(ends[0], F_SETFL, O_NONBLOCK);

	int err = watch_add(&outbox->socket, ends[0], on_ready);
	if (err)
		fd_close(ends[1]);
	return err ? minus_one_with(err) : ends[1];
}

void outbox_send(struct outbox *outbox, const struct message *message)
{
	if (outbox->socket.fd < 0 || (list_empty(&outbox->waiting) &&
				      message_send(outbox->socket.fd, message, NULL) != EAGAIN))
		return;

	struct letter *letter = malloc(sizeof(*letter));

	/* Rather than lose an event, let the client know that it has lost us. */
	if (!letter) {
		outbox_close(outbox);
		return;
	}
	letter->message = *message;
	list_append(&outbox->waiting, &letter->node);
	watch_writable(&outbox->socket, true);
}
