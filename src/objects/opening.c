/* Ties a context to the card, which tells it of the device's events. */
#include "objects/opening.h"

#include <stdlib.h>

#include "device/regions.h"
#include "objects/listing.h"
#include "objects/object.h"

static void on_card_event(struct card_listener *listener, enum card_event event,
			  struct wakeups *wakeups)
{
	struct context *context = container_of(listener, struct context, listener);

	if (event == CARD_FAILED || event == CARD_REMOVED)
		store_relaxed(&context->failed, true);
	event_raise(&context->async, &context->events[event], wakeups);
	if ((event == CARD_PORT_DOWN || event == CARD_PORT_UP) &&
	    load_acquire(&context->on_port_change))
		load_relaxed (&context->on_port_change)(context, event == CARD_PORT_UP, wakeups);
	if (event == CARD_REMOVED)
		event_queues_end(context);
}

static int start(struct context *context, const struct context_plan *plan)
{
	static const enum ibv_event_type types[CARD_EVENTS] = {
		[CARD_LOST_AGENT] = IBV_EVENT_DEVICE_FATAL,
		[CARD_FAILED] = IBV_EVENT_DEVICE_FATAL,
		[CARD_PORT_DOWN] = IBV_EVENT_PORT_ERR,
		[CARD_PORT_UP] = IBV_EVENT_PORT_ACTIVE,
		[CARD_REMOVED] = IBV_EVENT_DEVICE_FATAL,
		[CARD_GIDS_CHANGED] = IBV_EVENT_GID_CHANGE,
		[CARD_LID_CHANGED] = IBV_EVENT_LID_CHANGE,
		[CARD_PKEYS_CHANGED] = IBV_EVENT_PKEY_CHANGE,
		[CARD_MANAGER_CHANGED] = IBV_EVENT_SM_CHANGE,
		[CARD_REREGISTER] = IBV_EVENT_CLIENT_REREGISTER,
	};
	struct port_info info;

	context->async.source = EVENTS_OF_CONTEXT;

	int err = event_queue_init(&context->async, context);

	if (err)
		return err;
	port_info_get(&info, true);
	context->listener = (struct card_listener){ .device = plan->device,
						    .life = plan->life,
						    .notify = on_card_event,
						    .list = listing_add_context };
	context->opener = opener_now();
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_init(&context->objects[kind]);
	for (int i = 0; i < CARD_EVENTS; i++)
		event_init(&context->events[i], types[i], NULL);
	err = card_open(&context->listener);
	if (err)
		event_queue_destroy(&context->async);
	return err;
}

struct context *context_open(const struct context_plan *plan)
{
	failures_init();

	int err = injected_failure(TARGET_OPEN_DEVICE);

	if (err)
		return null_with(err);

	struct context *context = regions_table() ? calloc(1, sizeof(*context) + plan->room) : NULL;

	err = context ? start(context, plan) : ENOMEM;
	if (err) {
		free(context);
		return refuse_null(err, "open_device failed: %s", strerrordesc_np(err));
	}
	context->share = (struct share){ .table = plan->imported, .fd = &context->command_fd };
	fd_lend(&context->command_fd, plan->imported
					      ? plan->imported_fd
					      : share_create(&context->share.table, plan->device));
	regions_open_share(&context->share);
	contexts_add(context);
	return context;
}

void context_close(struct context *context)
{
	card_stop_listening(&context->listener);
	objects_close(context);
	contexts_take_lock();
	list_remove(&context->node);
	contexts_release_lock();
	regions_close_share(&context->share);
	fd_drop(&context->command_fd);
	context->pinned = !event_queue_destroy(&context->async);
	card_close();
	context_shrink(context, NULL);
}
