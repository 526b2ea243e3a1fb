/* Passes commands on to the processes, and tells them when an interface changes. */
#include "agent/core/commands.h"

#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "agent/core/lanes.h"
#include "base/log.h"

/*
 * A stopped process reads nothing, so each kind of command leaves space in its socket for those
 * that matter more. A rescan that finds none has another ahead of it, which will see the same
 * interfaces.
 */
#define REPORT_BACKLOG_BYTES (32 * 1024)
#define RESCAN_BACKLOG_BYTES (64 * 1024)

/* Who has each block of object numbers. A process beyond them shares the first. */
static const struct client *block_owners[UINT32_MAX / NUMBERS_PER_PROCESS];

/* With NULL, finds a free one. Returns NULL if there is none. */
static const struct client **find_block(const struct client *owner)
{
	for (size_t i = 0; i < ARRAY_SIZE(block_owners); i++)
		if (block_owners[i] == owner)
			return &block_owners[i];
	return NULL;
}

static uint32_t first_number(const struct client *client)
{
	return (uint32_t)((find_block(client) ?: block_owners) - block_owners) *
	       NUMBERS_PER_PROCESS;
}

static bool asks_for_facts(const struct device_command *command)
{
	return command->what == DEVICE_COMMAND_REPORT || command->what == DEVICE_COMMAND_LIST;
}

static bool has_space(int feed, const struct device_command *command, bool from_user)
{
	int limit = from_user ? INT32_MAX : RESCAN_BACKLOG_BYTES;
	int queued = 0;

	if (asks_for_facts(command) || command->what == DEVICE_COMMAND_EXPLAIN)
		limit = REPORT_BACKLOG_BYTES;
	return ioctl(feed, SIOCOUTQ, &queued) || queued <= limit;
}

/* Returns false if the process is too far behind to take it. */
static bool tell(const struct client *client, const struct device_command *command,
		 const struct fd_list *fds)
{
	struct message message = { .type = MESSAGE_COMMAND, .command = *command };
	int feed = client->commands_fd;

	/* A process with no device open may still have rdma_cm events to report. */
	if (feed < 0 && command->what == DEVICE_COMMAND_REPORT && command->thorough)
		feed = client->outbox.socket.fd;
	if (feed < 0)
		return true;
	message.command.process = client->number;
	if (command->what == DEVICE_COMMAND_LIST)
		message.command.first_number = first_number(client);
	return has_space(feed, command, fds) && message_send(feed, &message, fds) != EAGAIN;
}

static bool send_rescan(const struct client *client, const struct fd_list *fds)
{
	return tell(client,
		    &(struct device_command){ DEVICE_COMMAND_RESCAN, .devices = shared->down },
		    fds);
}

void commands_rescan(void)
{
	list_for_each(client, &clients, struct client, node)
		send_rescan(client, NULL);
}

int commands_open(struct client *client)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return -1;
	commands_close(client);
	client->commands_fd = ends[0];

	const struct client **block = find_block(NULL);

	if (block)
		*block = client;
	return ends[1];
}

void commands_close(struct client *client)
{
	if (client->commands_fd < 0)
		return;
	fd_close(client->commands_fd);
	client->commands_fd = -1;

	const struct client **block = find_block(client);

	if (block)
		*block = NULL;
}

/* A process with rdma_cm ids may have no context, and must hear of this before any hang-up. */
static void plug(uint32_t devices, bool in)
{
	for (uint32_t device = 0; device < MAX_DEVICES; device++)
		shared->plugs[device] += devices >> device & 1 && device_is_unplugged(device) == in;
	list_for_each(client, &clients, struct client, node)
		outbox_send(&client->outbox,
			    &(struct message){ .type = MESSAGE_COMMAND,
					       .command.what = DEVICE_COMMAND_RESCAN });
}

int commands_pass_on(struct device_command *command, const struct fd_list *fds)
{
	bool on_port =
		command->what >= DEVICE_COMMAND_PORT_DOWN && command->what <= DEVICE_COMMAND_REPLUG;
	bool all_told = true;

	if (!on_port &&
	    (command->what < DEVICE_COMMAND_FAIL_QP || command->what > DEVICE_COMMAND_LIST))
		return EINVAL;
	if (on_port && command->what >= DEVICE_COMMAND_UNPLUG)
		plug(command->devices, command->what == DEVICE_COMMAND_REPLUG);
	else if (on_port)
		store_release(&shared->down, command->what == DEVICE_COMMAND_PORT_DOWN
						     ? shared->down | command->devices
						     : shared->down & ~command->devices);
	list_for_each(client, &clients, struct client, node) {
		if (on_port)
			all_told &= send_rescan(client, fds);
		else if (!command->process || command->process == client->number)
			all_told &= tell(client, command, fds);
	}
	/* A missing report shows by itself. */
	return all_told || asks_for_facts(command) ? 0 : ENOBUFS;
}

static void describe(const struct client *client, struct process_facts *facts)
{
	char path[32], status[64];

	*facts = (struct process_facts){ .process = client->number,
					 .pid = client_pid(client),
					 .devices = client->hello.devices,
					 .infiniband = client->hello.infiniband,
					 .only_cm = client->commands_fd < 0,
					 .whoami = client->whoami,
					 .lane_count = client->lane_count };
	facts->whoami.host[sizeof(facts->whoami.host) - 1] = '\0';
	memcpy(facts->lanes, client->lanes, sizeof(facts->lanes));
	memcpy(facts->name, client->hello.name, sizeof(facts->name) - 1);
	snprintf(path, sizeof(path), "/proc/%d/stat", facts->pid);
	sys_read_file(path, status, sizeof(status));

	/* It begins "PID (COMMAND) STATE", and only numbers follow. */
	const char *opening = strchr(status, '('), *closing = strrchr(status, ')');

	if (!opening || !closing)
		return;
	memcpy(facts->command, opening + 1,
	       MIN((size_t)(closing - opening - 1), sizeof(facts->command) - 1));
	facts->stopped = !strncmp(closing, ") T", 3) || !strncmp(closing, ") t", 3);
}

int commands_next_process(struct process_facts *facts)
{
	list_for_each(client, &clients, struct client, node) {
		if (client->number > facts->process &&
		    (client->commands_fd >= 0 || client->outbox.socket.fd >= 0)) {
			describe(client, facts);
			return 0;
		}
	}
	list_for_each(client, &clients, struct client, node)
		facts->devices = MAX(facts->devices, client->hello.devices);
	return ENOENT;
}

/* Only the pages that are reached cost memory. */
static struct process_facts last_owners[MAX_LANE_IDS];

void commands_note_lane(const struct client *client, uint32_t lane_id)
{
	describe(client, &last_owners[lane_id]);
}

int commands_last_owner(struct process_facts *facts)
{
	*facts = last_owners[facts->lanes[0] % MAX_LANE_IDS];
	return facts->process ? 0 : ENOENT;
}

static void explain_to_clients(const char *line)
{
	struct device_command command = { DEVICE_COMMAND_EXPLAIN };

	snprintf(command.line, sizeof(command.line), "%s", line);
	list_for_each(client, &clients, struct client, node)
		if (client->hello.explain)
			tell(client, &command, NULL);
}

void commands_note_clients(void)
{
	explaining = false;
	list_for_each(client, &clients, struct client, node)
		explaining |= client->hello.explain;
}

static struct input interface_news;
static uint32_t interface_changes; /* odd, so that it is never 0 */

static void on_interface_change(struct input *input)
{
	bool changed = false;

	while (recv(input->fd, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		changed = true;
	interface_changes += 2 * changed;
	if (changed)
		commands_rescan();
}

uint32_t commands_interface_changes(void)
{
	if (interface_changes)
		on_interface_change(&interface_news);
	return interface_changes;
}

void commands_init(void)
{
	struct sockaddr_nl groups = { AF_NETLINK, .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
							       RTMGRP_IPV6_IFADDR };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	log_divert_limited(explain_to_clients);
	/* Without it, a change still shows at the next query. */
	if (bind(fd, (const void *)&groups, sizeof(groups)) ||
	    loop_add(&interface_news, fd, on_interface_change))
		fd_close(fd);
	else
		interface_changes = (uint32_t)sys_random() | 1;
}
