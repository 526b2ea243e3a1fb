/* Defers what endpoints say until the ledger has their state, and repeats lost notices. */
#include "agent/cm/notices.h"

#include <stdlib.h>

#include "agent/cm/filter.h"
#include "agent/core/ports.h"

struct deferred {
	struct list node;
	struct client *client; /* NULL for a message to a peer, which `cm.from` then routes */
	struct cm_filter *filter;
	uint32_t process; /* whose rules apply */
	struct port *port;
	struct message_cm cm;
};

static struct list changed = LIST_INIT(changed), deferrals = LIST_INIT(deferrals);

void endpoint_changed(struct endpoint *endpoint)
{
	list_move(&changed, &endpoint->changed_node);
}

/* Where an endpoint keeps the message that came with a notice; NULL if the program needs none. */
static struct cm_message *message_of(struct endpoint *endpoint, enum cm_what what)
{
	if (what == CM_NOTICE_REQUEST || what == CM_NOTICE_REPLY)
		return &endpoint->offer;
	if (what == CM_NOTICE_REJECTED || what == CM_NOTICE_DISCONNECTED)
		return &endpoint->ending;
	return NULL;
}

static struct message_cm notice_of(struct endpoint *endpoint, enum cm_what what)
{
	struct message_cm notice = { .what = what,
				     .handle = handle_of(endpoint),
				     .sequence =
					     endpoint->notice_sequences[what - CM_NOTICE_REQUEST],
				     .listener = endpoint->listener,
				     .came_early = endpoint->came_early,
				     .from = endpoint->from };

	if (message_of(endpoint, what))
		notice.message = *message_of(endpoint, what);
	return notice;
}

static bool defer(const struct deferred *what)
{
	struct deferred *deferred = malloc(sizeof(*deferred));

	if (!deferred)
		return false;
	*deferred = *what;
	list_append(&deferrals, &deferred->node);
	cm_filter_use(deferred->filter);
	if (deferred->port)
		deferred->port->users++;
	return true;
}

void endpoint_tell(struct endpoint *endpoint, enum cm_what what, const struct cm_message *received)
{
	endpoint->notice_sequences[what - CM_NOTICE_REQUEST] = ++ledger->last_notice;
	if (message_of(endpoint, what))
		*message_of(endpoint, what) = received ? *received : (struct cm_message){ 0 };
	endpoint_changed(endpoint);
	/* The client opens it again, and is then told what it has missed. */
	if (!defer(&(struct deferred){ .client = endpoint->client,
				       .cm = notice_of(endpoint, what) }))
		outbox_close(&endpoint->client->outbox);
}

void endpoint_send(struct endpoint *sender, const struct route *route,
		   const struct cm_message *message)
{
	if (sender)
		endpoint_changed(sender);
	/* Without memory it is lost, and sent again like any other. */
	defer(&(struct deferred){ .filter = sender ? sender->filter : NULL,
				  .process = sender ? sender->process : 0,
				  .port = sender ? sender->port : NULL,
				  .cm = { .from = *route, .message = *message } });
}

void notices_commit(void)
{
	struct list batch;

	list_for_each_safe(endpoint, &changed, struct endpoint, changed_node) {
		list_remove(&endpoint->changed_node);
		LEDGER_WRITE(endpoint->record, RECORD_ENDPOINT, endpoint);
	}
	list_take_all(&batch, &deferrals);
	list_for_each_safe(deferred, &batch, struct deferred, node) {
		if (deferred->client)
			outbox_send(&deferred->client->outbox,
				    &(struct message){ MESSAGE_CM, .cm = deferred->cm });
		else
			cm_filter_send(deferred->filter, deferred->process, &deferred->cm.from,
				       &deferred->cm.message);
		cm_filter_put(deferred->filter);
		port_put(deferred->port);
		free(deferred);
	}
}

struct missed {
	uint64_t sequence;
	struct endpoint *endpoint;
	enum cm_what what;
};

static int by_sequence(const void *one, const void *other)
{
	const struct missed *first = one, *second = other;

	return first->sequence < second->sequence ? -1 : 1;
}

int notices_repeat(struct client *client, uint64_t after)
{
	struct missed *all = calloc((size_t)client->endpoint_count * MAX_NOTICES + 1, sizeof(*all));
	size_t count = 0;

	if (!all)
		return ENOMEM;
	list_for_each(endpoint, &client->endpoints, struct endpoint, client_node)
		for (int kind = 0; kind < MAX_NOTICES; kind++)
			if (endpoint->notice_sequences[kind] > after)
				all[count++] =
					(struct missed){ endpoint->notice_sequences[kind], endpoint,
							 CM_NOTICE_REQUEST + kind };
	qsort(all, count, sizeof(*all), by_sequence);
	for (size_t i = 0; i < count; i++)
		outbox_send(&client->outbox,
			    &(struct message){ MESSAGE_CM,
					       .cm = notice_of(all[i].endpoint, all[i].what) });
	free(all);
	return 0;
}
