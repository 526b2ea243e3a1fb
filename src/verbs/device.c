/* Opening and closing the device. */
#include <infiniband/urnicdv.h>

#include "check/objects.h"
#include "objects/opening.h"
#include "verbs/device_list.h"
#include "verbs/ops.h"

static struct ibv_context *show_context(struct context *context, struct ibv_device *ibv)
{
	static void (*const fillers[])(struct verbs_context * verbs) = {
		query_set_ops, domain_set_ops, mr_set_ops,   cq_set_ops, poll_set_ops, srq_set_ops,
		qp_set_ops,    post_set_ops,   flow_set_ops, wq_set_ops, tags_set_ops,
	};
	struct verbs_context *verbs = &container_of(context, struct verbs_device, own)->verbs;

	verbs->sz = sizeof(*verbs);
	verbs->context =
		(struct ibv_context){ .device = ibv,
				      .cmd_fd = context->command_fd,
				      .async_fd = context->async.bell.fd,
				      .num_comp_vectors = (int)MAX(device_limit(LIMIT_VECTORS), 1),
				      .abi_compat = __VERBS_ABI_IS_EXTENDED };
	for (size_t i = 0; i < ARRAY_SIZE(fillers); i++)
		fillers[i](verbs);
	if (wary())
		graveyard_init(verbs);
	return &verbs->context;
}

static struct ibv_context *open_context(struct ibv_device *ibv, struct share_table *imported,
					int cmd_fd)
{
	struct context_plan plan = { .room = sizeof(struct verbs_device) - sizeof(struct context),
				     .device = device_find(ibv)->number,
				     .life = device_find(ibv)->life,
				     .imported = imported,
				     .imported_fd = cmd_fd };

	if (reentered())
		return null_with(EDEADLK);
	check_init();

	struct context *context = context_open(&plan);

	return context ? show_context(context, ibv) : NULL;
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
	context_close(context);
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
