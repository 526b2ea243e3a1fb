/* Finding, opening and closing the device. */
#include <fcntl.h>
#include <infiniband/urnicdv.h>
#include <stdlib.h>

#include "device/regions.h"
#include "host/interfaces.h"
#include "verbs/check/objects.h"
#include "verbs/contexts.h"
#include "verbs/device_list.h"
#include "verbs/limits.h"
#include "verbs/listing.h"
#include "verbs/ops.h"
#include "verbs/watch/watch.h"

static int post_to_failed_device(struct ibv_srq *srq, struct ibv_recv_wr *wr,
				 struct ibv_recv_wr **bad_wr)
{
	(void)srq;
	*bad_wr = wr;
	return refuse(EIO, "post_srq_recv refused: the device has failed");
}

static void on_card_event(struct card_listener *listener, enum card_event event,
			  struct wakeups *wakeups)
{
	struct context *context = container_of(listener, struct context, listener);

	if (event == CARD_FAILED || event == CARD_REMOVED) {
		store_relaxed(&context->failed, true);
		store_relaxed(&context->verbs.context.ops.post_srq_recv, post_to_failed_device);
	}
	event_raise(&context->async, &context->events[event], wakeups);
	if (event == CARD_REMOVED)
		event_queues_end(context);
}

static void describe_context(struct context *context, struct ibv_device *ibv)
{
	static void (*const fillers[])(struct verbs_context * verbs) = {
		query_set_ops, domain_set_ops, mr_set_ops,	 mw_set_ops, dm_set_ops,
		cq_set_ops,    poll_set_ops,   srq_set_ops,	 qp_set_ops, modify_set_ops,
		post_set_ops,  flow_set_ops,   counters_set_ops, wq_set_ops, rss_set_ops,
		tags_set_ops,  xrc_set_ops,
	};
	static const enum ibv_event_type types[CARD_EVENTS] = {
		[CARD_LOST_AGENT] = IBV_EVENT_DEVICE_FATAL,
		[CARD_FAILED] = IBV_EVENT_DEVICE_FATAL,
		[CARD_PORT_DOWN] = IBV_EVENT_PORT_ERR,
		[CARD_PORT_UP] = IBV_EVENT_PORT_ACTIVE,
		[CARD_REMOVED] = IBV_EVENT_DEVICE_FATAL,
		[CARD_GIDS_CHANGED] = IBV_EVENT_GID_CHANGE,
	};
	struct verbs_context *verbs = &context->verbs;

	verbs->sz = sizeof(*verbs);
	verbs->context.device = ibv;
	verbs->context.async_fd = context->async.bell.fd;
	verbs->context.num_comp_vectors = (int)MAX(device_limit(LIMIT_VECTORS), 1);
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	pthread_mutex_init(&verbs->context.mutex, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(fillers); i++)
		fillers[i](verbs);

	context->listener.device = device_find(ibv)->number;
	context->listener.life = device_find(ibv)->life;
	context->opener = opener_now();
	context->listener.notify = on_card_event;
	context->listener.list = listing_add_context;
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_init(&context->objects[kind]);
	for (int i = 0; i < CARD_EVENTS; i++)
		event_init(&context->events[i], types[i], NULL);
}

/* Returns whether the context may be freed. */
static bool close_descriptors(struct context *context)
{
	regions_close_share(&context->share);
	fd_drop(&context->command_fd);
	return event_queue_destroy(&context->async);
}

/* With `imported`, `cmd_fd` is its descriptor. Both stay the caller's after a failure. */
static struct ibv_context *open_context(struct ibv_device *ibv, struct share_table *imported,
					int cmd_fd)
{
	struct port_info info;

	failures_init();
	if (verb_result(reentered() ? EDEADLK : injected_failure(TARGET_OPEN_DEVICE)))
		return NULL;
	watch_init();

	struct context *context = regions_table() ? calloc(1, sizeof(*context)) : NULL;
	int err = context ? event_queue_init(&context->async, context) : ENOMEM;

	if (!err) {
		port_info_get(&info, true);
		describe_context(context, ibv);
		err = card_open(&context->listener);
		if (err)
			event_queue_destroy(&context->async);
	}
	if (err) {
		free(context);
		return null_with(refuse(err, "open_device failed: %s", strerrordesc_np(err)));
	}
	context->share = (struct share){ .table = imported, .fd = &context->command_fd };
	fd_lend(&context->command_fd,
		imported ? cmd_fd : share_create(&context->share.table, context->listener.device));
	context->verbs.context.cmd_fd = context->command_fd;
	if (wary())
		destroyed_init(&context->verbs);
	regions_open_share(&context->share);
	contexts_add(context);
	return &context->verbs.context;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	if (!urnicdv_is_supported(ibv))
		return refuse_null(
			ENODEV,
			"open_device refused: the device is not from ibv_get_device_list()");
	return open_context(ibv, NULL, -1);
}

EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	if (!settings_get())
		return null_with(EINVAL);
	/* It brings what device_present() knows up to date. */
	ibv_free_device_list(ibv_get_device_list(NULL));
	if (verb_result(check_feature("import_device", "imports", LIMIT_IMPORT)))
		return NULL;

	struct share_table *table = share_open(cmd_fd);
	struct ibv_device *device = table ? device_present(table->device) : NULL;
	struct ibv_context *context = NULL;

	if (table && !device)
		errno = refuse(ENODEV, "import_device refused: this process has no device %u",
			       table->device);
	else if (table)
		context = open_context(device, table, cmd_fd);
	if (!context)
		share_close(table);
	return context;
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);

	if (reentered())
		return 0;
	if (context->closing) {
		(void)misuse(0, "a context is closed again, or that of a destroyed object");
		return minus_one_with(EBADF);
	}
	if (checking)
		check_context_closing(context);
	card_stop_listening(&context->listener);
	objects_close(context);
	contexts_remove(context);
	context->pinned = !close_descriptors(context);
	card_close();
	context_free(context);
	return 0;
}

/* Fork needs no preparation: as with a card, the kernel gives a child copies of pinned pages. */
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
