/* The rdma_cm device file: its open channels, and the table that checks and runs each command. */
#include "devfs/rdma_cm.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/lock.h"
#include "base/sys.h"
#include "client/session.h"
#include "devfs/acknowledgements.h"
#include "devfs/command.h"
#include "devfs/late_readers.h"
#include "devfs/notices.h"
#include "memory/guard.h"

#define MAX_CHANNEL_FD (1 << 20)
#define NO_ID UINT16_MAX

/* Indexed by descriptor. Changed under ids_lock(); every write() of the program reads it without.
 */
static struct cm_channel **channels;

static struct cm_channel *find_channel(int fd)
{
	struct cm_channel **table = load_acquire(&channels);

	return table && fd >= 0 && fd < MAX_CHANNEL_FD ? load_relaxed(&table[fd]) : NULL;
}

bool rdma_cm_owns(int fd)
{
	if (likely(!find_channel(fd)))
		return false;

	if (reentered())
		return fd_is_lent(fd);
	/* A raw system call passes our hooks by, and the number may since have gone to a file. */
	ids_lock();
	bool owned = find_channel(fd) && bell_has_fd(&find_channel(fd)->events.bell);
	ids_unlock();
	return owned;
}

static int add_channel(struct cm_channel *channel)
{
	if (!channels)
		store_release(&channels, sys_pages(MAX_CHANNEL_FD * sizeof(void *)));
	channel->events.source = EVENTS_OF_CM;

	int err = channels ? event_queue_init(&channel->events, NULL) : ENOMEM;
	if (err)
		return err;
	if (channel->events.bell.fd >= MAX_CHANNEL_FD) {
		event_queue_destroy(&channel->events);
		return EMFILE;
	}
	list_init(&channel->ids);
	channel->users = 1;
	channel->opener = opener_now();
	store_relaxed(&channels[channel->events.bell.fd], channel);
	return 0;
}

int rdma_cm_open(int flags)
{
	struct cm_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return -1;
	guard_install();

	int err = notices_get();

	if (!err) {
		ids_lock();
		err = add_channel(channel);
		ids_unlock();
		if (err)
			notices_put();
	}
	if (err) {
		free(channel);
		return minus_one_with(err);
	}
	fcntl(channel->events.bell.fd, F_SETFL, flags & O_NONBLOCK);
	return channel->events.bell.fd;
}

static void put_channel(void *argument)
{
	struct cm_channel *channel = argument;

	if (atomic_add(&channel->users, -1))
		return;
	ids_lock();
	/* A listener takes its unread requests with it, and they come after it. */
	while (!list_empty(&channel->ids)) {
		struct cm_id *id = list_first(&channel->ids, struct cm_id, channel_node);

		if (id->unread)
			list_move(&channel->ids, &id->channel_node);
		else
			id_destroy(id);
	}
	ids_unlock();
	if (event_queue_destroy(&channel->events))
		free(channel);
	notices_put();
}

int rdma_cm_close(int fd)
{
	if (reentered())
		return 0;
	ids_lock();

	struct cm_channel *channel = find_channel(fd);

	if (!channel) {
		ids_unlock();
		return minus_one_with(EBADF);
	}
	atomic_add(&channel->users, 1);
	await_returning_reader(channel);

	/* Another thread may have closed it meanwhile. */
	bool was_open = find_channel(fd) == channel;

	if (was_open) {
		store_relaxed(&channels[fd], NULL);
		atomic_add(&channel->users, -1);
	}
	ids_unlock();
	put_channel(channel);
	return was_open ? 0 : minus_one_with(EBADF);
}

int command_respond(const struct command *command, uint64_t address, const void *response,
		    size_t size)
{
	size = MIN(size, command->response_size);
	return guard_copy((void *)(uintptr_t)address, response, size, COPY_PLAIN) ? 0 : EFAULT;
}

/* The only command that waits, and so the only one that a signal or a cancellation can end. */
static int command_get_event(struct command *command)
{
	struct rdma_ucm_event_resp response;
	struct cm_id *id;
	bool waited = false;

	reader_arrives(command->channel);
	while (!(id = id_take_event(command->channel, &response))) {
		ids_unlock();
		pthread_setcancelstate(command->cancel_state, NULL);
		int err = event_wait(&command->channel->events);
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
		ids_lock();
		if (err)
			return err;
		waited = true;
	}
	if (checking)
		acknowledgements_note(id, response.event);
	reader_leaves(command->channel, response.event, waited);
	return command_respond(command, command->get_event.response, &response, sizeof(response));
}

static int command_migrate(struct command *command)
{
	struct cm_id *id = id_find(find_channel((int)command->migrate.fd), command->migrate.id);

	if (!id && !find_channel((int)command->migrate.fd))
		return refuse(fcntl((int)command->migrate.fd, F_GETFD) < 0 ? ENOENT : EINVAL,
			      "rdma_cm: migrate refused: descriptor %u is no channel",
			      command->migrate.fd);
	if (!id)
		return refuse(id_miss_error(command->migrate.id),
			      "rdma_cm: migrate refused: descriptor %u has no id %u",
			      command->migrate.fd, command->migrate.id);
	id_move(id, command->channel);
	return command_respond(command, command->migrate.response, &id->events_reported,
			       sizeof(id->events_reported));
}

static int command_lacking(struct command *command)
{
	(void)command;
	return refuse(EOPNOTSUPP, "rdma_cm: InfiniBand service records are not supported");
}

#define BODY offsetof(struct command, create)
#define END_OF(type, member) (offsetof(struct type, member) + sizeof(((struct type *)NULL)->member))
/* A command that names an id, and must reach to the end of the member `last`. */
#define ON_ID(run, type, last, response)                                     \
	{                                                                    \
		run, END_OF(type, last), response, offsetof(struct type, id) \
	}
#define WITHOUT_ID(run, type, response)                   \
	{                                                 \
		run, sizeof(struct type), response, NO_ID \
	}
#define WORD sizeof(uint32_t)

static const struct {
	int (*run)(struct command *command);
	uint16_t least_in, least_out; /* bytes of the command and of its response */
	uint16_t id_offset;	      /* where it names its id, or NO_ID */
} commands[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = WITHOUT_ID(command_create, rdma_ucm_create_id, WORD),
	[RDMA_USER_CM_CMD_DESTROY_ID] = ON_ID(command_destroy, rdma_ucm_destroy_id, id, WORD),
	[RDMA_USER_CM_CMD_BIND_IP] = ON_ID(command_bind_ip, rdma_ucm_bind_ip, id, 0),
	[RDMA_USER_CM_CMD_RESOLVE_IP] = ON_ID(command_resolve_ip, rdma_ucm_resolve_ip, id, 0),
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] =
		ON_ID(command_resolve_route, rdma_ucm_resolve_route, id, 0),
	[RDMA_USER_CM_CMD_QUERY_ROUTE] =
		ON_ID(command_query_route, rdma_ucm_query, id,
		      offsetof(struct rdma_ucm_query_route_resp, ibdev_index)),
	[RDMA_USER_CM_CMD_CONNECT] = ON_ID(command_connect, rdma_ucm_connect, id, 0),
	[RDMA_USER_CM_CMD_LISTEN] = ON_ID(command_listen, rdma_ucm_listen, backlog, 0),
	[RDMA_USER_CM_CMD_ACCEPT] = ON_ID(command_accept, rdma_ucm_accept, id, 0),
	[RDMA_USER_CM_CMD_REJECT] = ON_ID(command_reject, rdma_ucm_reject, private_data, 0),
	[RDMA_USER_CM_CMD_DISCONNECT] = ON_ID(command_disconnect, rdma_ucm_disconnect, id, 0),
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = ON_ID(command_qp_attr, rdma_ucm_init_qp_attr, qp_state,
						sizeof(struct ib_uverbs_qp_attr)),
	[RDMA_USER_CM_CMD_GET_EVENT] = WITHOUT_ID(command_get_event, rdma_ucm_get_event,
						  offsetof(struct rdma_ucm_event_resp, reserved)),
	[RDMA_USER_CM_CMD_SET_OPTION] = ON_ID(command_set_option, rdma_ucm_set_option, optlen, 0),
	[RDMA_USER_CM_CMD_NOTIFY] = ON_ID(command_notify, rdma_ucm_notify, event, 0),
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = ON_ID(command_join_ip, rdma_ucm_join_ip_mcast, id, WORD),
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = WITHOUT_ID(command_leave, rdma_ucm_destroy_id, WORD),
	[RDMA_USER_CM_CMD_MIGRATE_ID] = WITHOUT_ID(command_migrate, rdma_ucm_migrate_id, WORD),
	[RDMA_USER_CM_CMD_QUERY] = ON_ID(command_query, rdma_ucm_query, option, 2 * WORD),
	[RDMA_USER_CM_CMD_BIND] = ON_ID(command_bind, rdma_ucm_bind, addr, 0),
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] =
		ON_ID(command_resolve, rdma_ucm_resolve_addr, dst_addr, 0),
	[RDMA_USER_CM_CMD_JOIN_MCAST] = ON_ID(command_join, rdma_ucm_join_mcast, addr, WORD),
	[CMD_RESOLVE_IB_SERVICE] = { command_lacking, 0, 0, NO_ID },
	[CMD_WRITE_CM_EVENT] = ON_ID(command_write_event, write_cm_event, argument, 0),
};

/* The agent counts it for us. */
static int malformed(int err, const char *problem)
{
	session_call(&(struct message){ .type = MESSAGE_CM, .cm.what = CM_COMMAND_MALFORMED },
		     NULL);
	return refuse(err, "rdma_cm: command refused: %s", problem);
}

/* After a fork, or a lost session, what gives an id its port needs a new one. */
static bool needs_agent(uint32_t number)
{
	return number == RDMA_USER_CM_CMD_CREATE_ID || number == RDMA_USER_CM_CMD_BIND ||
	       number == RDMA_USER_CM_CMD_BIND_IP || number == RDMA_USER_CM_CMD_RESOLVE_ADDR ||
	       number == RDMA_USER_CM_CMD_RESOLVE_IP || number == RDMA_USER_CM_CMD_LISTEN;
}

/* Destroying an id, or leaving a group, takes unread events off the channel. */
static void let_poller_read(const struct command *command, uint32_t number)
{
	const struct membership *membership = NULL;

	if (number == RDMA_USER_CM_CMD_DESTROY_ID && checking)
		acknowledgements_await(command->channel, command->destroy.id);
	if (number == RDMA_USER_CM_CMD_DESTROY_ID)
		await_polling_reader(command->channel, command->destroy.id);
	if (number == RDMA_USER_CM_CMD_LEAVE_MCAST)
		membership = membership_find(command->channel, command->destroy.id);
	if (membership)
		await_polling_reader(command->channel, membership->id->number);
}

static int run_command(struct command *command, const char *buffer, size_t size)
{
	struct rdma_ucm_cmd_hdr header;
	char *body = (char *)command + BODY;

	if (size < sizeof(header))
		return malformed(EINVAL, "it is shorter than a header");
	if (!guard_copy(&header, buffer, sizeof(header), COPY_PLAIN))
		return malformed(EFAULT, "it is unmapped");
	if (header.cmd >= ARRAY_SIZE(commands) || !commands[header.cmd].run)
		return malformed(header.cmd == RDMA_USER_CM_CMD_GET_OPTION ? ENOSYS : EINVAL,
				 "there is no such command");
	if (header.in > size - sizeof(header) || header.in < commands[header.cmd].least_in)
		return malformed(EINVAL, "its length is wrong");
	if (header.out < commands[header.cmd].least_out)
		return malformed(ENOSPC, "it has no room for the response");
	if (!guard_copy(body, buffer + sizeof(header), MIN(header.in, sizeof(*command) - BODY),
			COPY_PLAIN))
		return malformed(EFAULT, "it is unmapped");

	if (needs_agent(header.cmd)) {
		ids_unlock();

		int err = notices_ensure();

		ids_lock();
		if (err)
			return err;
	}
	let_poller_read(command, header.cmd);
	command->response_size = header.out;
	if (commands[header.cmd].id_offset != NO_ID) {
		uint32_t number;

		memcpy(&number, body + commands[header.cmd].id_offset, sizeof(number));
		command->id = id_find(command->channel, number);
		if (!command->id)
			return malformed(id_miss_error(number), "the channel has no such id");
		if (command->id->removed && header.cmd != RDMA_USER_CM_CMD_DESTROY_ID)
			return refuse(ENXIO,
				      "rdma_cm: command refused: the id's device has been removed");
	}
	return commands[header.cmd].run(command);
}

ssize_t rdma_cm_write(int fd, const void *buffer, size_t size)
{
	struct command command = { 0 }; /* an older librdmacm sends shorter ones */
	volatile int err = EBADF;

	if (reentered())
		return minus_one_with(EDEADLK);
	memset(&command, 0, sizeof(command));
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &command.cancel_state);
	ids_lock();
	command.channel = find_channel(fd);
	if (!command.channel) {
		ids_unlock();
	} else {
		atomic_add(&command.channel->users, 1);
		pthread_cleanup_push(put_channel, command.channel);
		err = opener_check(&command.channel->opener, "an rdma_cm channel")
			      ?: run_command(&command, buffer, size);
		ids_unlock();
		pthread_cleanup_pop(1);
	}
	pthread_setcancelstate(command.cancel_state, NULL);
	return err ? minus_one_with(err) : (ssize_t)size;
}
