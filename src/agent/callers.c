/* Accepts connections, checks each hello, and takes over a dead agent's state from its clients. */
#include "agent/callers.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "agent/clients.h"
#include "agent/core/identity.h"
#include "agent/core/vault.h"
#include "agent/restore.h"
#include "base/log.h"
#include "base/process.h"
#include "base/sys.h"

/* How long new clients wait for one of the last agent's to bring its vault. They may all be
 * stopped. */
#define VAULT_PATIENCE (3 * SECOND)
#define VAULT_CHECK_PERIOD (5 * MILLISECOND)
#define HELLO_PATIENCE (100 * MILLISECOND)
#define MAX_STRANGERS 16
/* How long another user may stay connected without a hello. */
#define STRANGER_PATIENCE SECOND

struct caller {
	struct list node;
	struct input socket;
	bool is_stranger; /* of another user, as a client is after setuid() */
	bool has_spoken;  /* its hello and descriptors are here, and await an answer */
	nanos arrived_at;
	struct message hello;
	struct fd_list fds;
};

static struct list callers = LIST_INIT(callers);
static uint32_t stranger_count;
static struct input listening;
static uint32_t own_headroom;
static nanos vault_deadline;

static void drop_caller(struct caller *caller)
{
	stranger_count -= caller->is_stranger;
	loop_close(&caller->socket);
	fd_list_close(&caller->fds);
	list_remove(&caller->node);
	free(caller);
}

static void send_refusal(int fd, int err)
{
	message_send(
		fd,
		&(struct message){ .status = err,
				   .hello = { PROTOCOL_VERSION, .failed_netdev = MAX_NETDEVS } },
		NULL);
}

/* Our clients go on under the agent that the caller starts, as they do when we are killed. */
static void make_way_for_better_limits(int fd, const struct message *message)
{
	if (message->type != MESSAGE_HELLO || message->hello.headroom <= own_headroom ||
	    !instance_admits(&own_instance, fd))
		return;
	loop_close(&listening);
	send_refusal(fd, ERESTART);
	exit(EXIT_SUCCESS);
}

/* Half a state is of no use. If there is a vault, the next agent tries again. */
static void open_state(void)
{
	int err = restore_state();

	if (!err)
		return;
	log_line("cannot start the agent: %s", strerror(err));
	exit(EXIT_FAILURE);
}

/* Returns 0, EINPROGRESS if the caller has to wait, or the errno to refuse it with. */
static int check(struct caller *caller)
{
	const struct message_hello *hello = &caller->hello.hello;
	struct fd_list *fds = &caller->fds;

	if (caller->hello.type != MESSAGE_HELLO || (hello->client && !fds->count))
		return EPROTO;
	if (caller->is_stranger && (!ledger || hello->lineage != ledger->lineage))
		return ledger ? ESTALE : ECONNRESET;
	if (!hello->client)
		return ledger ? 0 : EINPROGRESS;

	int vault = fds->fds[0], err = 0;

	fds->fds[0] = fds->fds[--fds->count];
	if (ledger)
		vault_close_copy(vault);
	else
		err = vault_inherit(vault);
	if (err)
		return err == EBUSY || err == EMFILE ? ECONNRESET : ESTALE;
	if (!ledger)
		open_state();
	return hello->lineage == ledger->lineage ? 0 : ESTALE;
}

static void answer(struct caller *caller)
{
	int err = check(caller);

	if (err == EINPROGRESS)
		return;
	if (err)
		send_refusal(caller->socket.fd, err);
	else
		client_admit(loop_detach(&caller->socket), &caller->hello, &caller->fds);
	drop_caller(caller);
}

static void on_input(struct input *input)
{
	struct caller *caller = container_of(input, struct caller, socket);
	int err = caller->has_spoken ? ECONNRESET
				     : message_receive(input->fd, &caller->hello, &caller->fds, 0);

	if (err == EAGAIN)
		return;
	if (!err || err == EMFILE)
		make_way_for_better_limits(input->fd, &caller->hello);
	if (err == EPROTONOSUPPORT || err == EMFILE)
		send_refusal(input->fd, err);
	if (err == EPROTO && ledger && !caller->is_stranger)
		count(device_counters(0), COUNT_BAD_COMMAND);
	caller->has_spoken = true;
	if (err)
		drop_caller(caller);
	else
		answer(caller);
}

static void add_caller(int fd)
{
	struct caller *caller = calloc(1, sizeof(*caller));

	if (!caller) {
		fd_close(fd);
		return;
	}
	caller->arrived_at = sys_now();
	caller->is_stranger = !instance_admits(&own_instance, fd);
	list_for_each_safe(old, &callers, struct caller, node)
		if (caller->is_stranger && old->is_stranger && stranger_count == MAX_STRANGERS)
			drop_caller(old);
	stranger_count += caller->is_stranger;
	list_append(&callers, &caller->node);
	if (loop_add(&caller->socket, fd, on_input))
		drop_caller(caller);
}

/* The caller would otherwise wait while our loop spins. */
static void refuse_for_lack_of_descriptors(void)
{
	struct message message = { .type = MESSAGE_TYPES };
	int fd = accept4(listening.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (instance_admits(&own_instance, fd) && sys_wait(fd, POLLIN, HELLO_PATIENCE)) {
		int err = message_receive(fd, &message, NULL, 0);

		if (!err || err == EMFILE)
			make_way_for_better_limits(fd, &message);
	}
	send_refusal(fd, EMFILE);
	fd_close(fd);
}

static void on_connection(struct input *input)
{
	static int spare_fd = -1;
	int fd = accept4(input->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0) {
		add_caller(fd);
	} else if (errno == EMFILE || errno == ENFILE) {
		fd_drop(&spare_fd);
		refuse_for_lack_of_descriptors();
	}
	if (spare_fd < 0)
		spare_fd = sys_open("/", O_PATH);
}

int callers_init(int listener, bool makes_way)
{
	own_headroom = makes_way ? process_headroom() : UINT32_MAX;
	vault_deadline = sys_now() + VAULT_PATIENCE;
	return loop_add(&listening, listener, on_connection);
}

/* Returns when it is next due. */
static nanos drop_silent_strangers(void)
{
	list_for_each_safe(caller, &callers, struct caller, node) {
		if (!caller->is_stranger)
			continue;
		if (sys_now() < caller->arrived_at + STRANGER_PATIENCE)
			return caller->arrived_at + STRANGER_PATIENCE;
		drop_caller(caller);
	}
	return NEVER;
}

nanos callers_run(void)
{
	static bool settled;

	if (settled)
		return drop_silent_strangers();
	if (!ledger && sys_now() < vault_deadline && vault_exists())
		return sys_now() + VAULT_CHECK_PERIOD;
	if (!ledger)
		open_state();
	settled = true;
	list_for_each_safe(caller, &callers, struct caller, node)
		if (caller->has_spoken)
			answer(caller);
	return drop_silent_strangers();
}
