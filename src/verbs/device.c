/* Finding, opening and closing the device. */
#include <fcntl.h>
#include <infiniband/urnicdv.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/interfaces.h"
#include "verbs/ops.h"

/* libmlx5 and libefa read past the public struct to see whether a device is theirs. */
static struct {
	struct ibv_device ibv;
	void *zeros[16];
} device;

static void describe_device(void)
{
	struct ibv_device *ibv = &device.ibv;

	ibv->node_type = IBV_NODE_CA;
	ibv->transport_type = IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "%s0", settings_get()->name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs0");
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs0");
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s", ibv->name);
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (num_devices)
		*num_devices = 0;
	if (!settings_get())
		return null_with(EINVAL);

	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));
	if (!list)
		return NULL;
	pthread_once(&once, describe_device);
	list[0] = &device.ibv;
	if (num_devices)
		*num_devices = 1;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT bool urnicdv_is_supported(struct ibv_device *candidate)
{
	return candidate == &device.ibv;
}

EXPORT const char *ibv_get_device_name(struct ibv_device *ibv)
{
	return ibv ? ibv->name : NULL;
}

EXPORT int ibv_get_device_index(struct ibv_device *ibv)
{
	return urnicdv_is_supported(ibv) ? 0 : -1;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *ibv)
{
	struct view view;

	if (!urnicdv_is_supported(ibv))
		return 0;
	view_get(&view, false);
	return htobe64(view.guid);
}

static void on_failure(struct card_listener *listener)
{
	struct context *context = container_of(listener, struct context, listener);

	event_raise(&context->async, &context->fatal);
}

static void describe_context(struct context *context, struct ibv_device *ibv)
{
	static void (*const fillers[])(struct verbs_context * verbs) = {
		query_set_ops, domain_set_ops, mr_set_ops, mw_set_ops,	   dm_set_ops,	 cq_set_ops,
		poll_set_ops,  srq_set_ops,    qp_set_ops, modify_set_ops, post_set_ops,
	};
	struct verbs_context *verbs = &context->verbs;

	verbs->sz = sizeof(*verbs);
	verbs->context.device = ibv;
	/* Nothing is behind it, but programs duplicate it before they learn that they cannot share
	 * it. */
	verbs->context.cmd_fd = sys_open("/dev/null", O_RDWR);
	verbs->context.async_fd = context->async.fd;
	verbs->context.num_comp_vectors = MAX_COMP_VECTORS;
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	pthread_mutex_init(&verbs->context.mutex, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(fillers); i++)
		fillers[i](verbs);

	context->listener.failed = on_failure;
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_init(&context->objects[kind]);
	event_init(&context->fatal, IBV_EVENT_DEVICE_FATAL, NULL);
}

/* Returns whether the context may be freed. */
static bool close_descriptors(struct context *context)
{
	fd_close(context->verbs.context.cmd_fd);
	return event_queue_destroy(&context->async);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	struct view view;

	if (!urnicdv_is_supported(ibv))
		return refuse_null(
			ENODEV,
			"open_device refused: the device is not from ibv_get_device_list()");

	struct context *context = calloc(1, sizeof(*context));
	int err = context ? event_queue_init(&context->async) : ENOMEM;

	if (!err) {
		describe_context(context, ibv);
		err = card_open(&context->listener);
		if (err)
			close_descriptors(context);
	}
	if (err) {
		free(context);
		return null_with(err);
	}
	view_get(&view, true);
	return &context->verbs.context;
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);

	card_close(&context->listener);
	objects_destroy_all(context);
	if (close_descriptors(context))
		free(context);
	return 0;
}

/* No page is pinned, so fork needs no preparation. */
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
