/* The life of a client: its admission, its return after a hand-over, and its end. */
#include "agent/clients.h"

#include <stdlib.h>

#include "agent/cm/endpoints.h"
#include "agent/cm/filter.h"
#include "agent/core/commands.h"
#include "agent/core/ports.h"
#include "agent/core/vault.h"
#include "agent/mad/dispatch.h"
#include "agent/requests.h"
#include "base/log.h"
#include "base/sys.h"

#define ABSENCE_CHECK_PERIOD (20 * MILLISECOND)

static nanos next_absence_check = NEVER;

bool clients_exist(void)
{
	return !list_empty(&clients) || requests_keep_agent();
}

static void remove_client(struct client *client)
{
	endpoints_abandon(client);
	mads_abandon(client);
	client->capture = NULL;
	cm_filter_put(client->filter);
	outbox_close(&client->outbox);
	commands_close(client);
	while (client->lane_count)
		client_close_lane(client, client->lanes[0]);
	while (client->port_count)
		port_put(client->ports[--client->port_count]);
	loop_close(&client->socket);
	loop_close(&client->death);
	ledger_erase(&client->record);
	list_remove(&client->node);
	free(client);
	commands_note_clients();
}

static void on_death(struct input *input)
{
	remove_client(container_of(input, struct client, death));
}

static void on_request(struct input *input)
{
	struct client *client = container_of(input, struct client, socket);

	if (!request_serve(client))
		remove_client(client);
}

/* Returns NULL with errno, and may then have set `failed_netdev`. */
static struct client *add_client(struct message_hello *hello, record_id record)
{
	struct client *client = record ? calloc(1, sizeof(*client)) : NULL;
	struct list *before = &clients;

	if (!client) {
		ledger_erase(&record);
		return null_with(ENOMEM);
	}
	client->record = record;
	client->number = hello->client;
	client->hello = *hello;
	client->socket.fd = client->commands_fd = client->death.fd = -1;
	outbox_init(&client->outbox);
	list_init(&client->endpoints);
	while (before->prev != &clients &&
	       container_of(before->prev, struct client, node)->number > client->number)
		before = before->prev;
	list_append(before, &client->node);
	commands_note_clients();
	for (; client->port_count < hello->netdev_count; client->port_count++) {
		client->ports[client->port_count] = port_get(hello->ifindex[client->port_count]);
		if (!client->ports[client->port_count]) {
			int err = errno;

			hello->failed_netdev = client->port_count;
			remove_client(client);
			return null_with(err);
		}
	}
	return client;
}

/* Returns NULL with errno. */
static struct client *find_or_add(struct message_hello *hello)
{
	if (hello->client)
		return client_find(hello->client) ?: null_with(ESTALE);
	if (hello->netdev_count > MAX_NETDEVS || hello->devices > MAX_DEVICES)
		return null_with(EINVAL);
	hello->client = ++ledger->last_client;

	struct client *client = add_client(hello, ledger_reserve());

	if (client)
		client_save(client);
	return client;
}

void client_admit(int fd, struct message *message, struct fd_list *fds)
{
	message->hello.failed_netdev = MAX_NETDEVS;

	struct client *client = fds->count > 1 ? null_with(EINVAL) : find_or_add(&message->hello);

	message->status = client ? 0 : errno;
	message->hello.lineage = ledger->lineage;
	message_send(fd, message, NULL);
	if (!client) {
		fd_close(fd);
		return;
	}
	loop_close(&client->socket);
	loop_close(&client->death);
	if (fds->count)
		loop_add(&client->death, fds->fds[--fds->count], on_death);
	if (loop_add(&client->socket, fd, on_request))
		remove_client(client);
}

static bool restore(record_id id, const void *data)
{
	struct client_record record = *(const struct client_record *)data;
	struct client *client = add_client(&record.hello, id);

	if (client) {
		client->info = record.info;
		client->may_repeat = true;
		next_absence_check = 0;
	}
	/* A failure has erased it. */
	return true;
}

void clients_restore(void)
{
	ledger_restore(RECORD_CLIENT, restore);
}

nanos clients_run(void)
{
	if (sys_now() < next_absence_check)
		return next_absence_check;
	next_absence_check = NEVER;
	list_for_each_safe(client, &clients, struct client, node) {
		if (client->socket.fd >= 0)
			continue;
		if (vault_is_kept_by(client->number))
			next_absence_check = sys_now() + ABSENCE_CHECK_PERIOD;
		else
			remove_client(client);
	}
	return next_absence_check;
}
