/* Queries whose answer the program fetches later, from a descriptor. They run at once. */
#include <stdlib.h>

#include "mlx5/devx/calls.h"

/* Linux's limit for the answers that wait in one channel. */
#define MOST_WAITING_BYTES (1 << 20)

struct answer {
	struct list node;
	uint64_t wr_id;
	size_t length;
	uint8_t bytes[];
};

struct answers {
	struct mlx5dv_devx_cmd_comp shown;
	struct event_queue queue;
	struct event event; /* raised once for each */
	struct lock lock;   /* RANK_RINGS; covers the rest */
	struct list waiting;
	size_t bytes;
	struct wakeups wakeups;
};

EXPORT struct mlx5dv_devx_cmd_comp *mlx5dv_devx_create_cmd_comp(struct ibv_context *context)
{
	int err = direct_check(__func__, context);

	if (err)
		return null_with(err);

	struct answers *answers = calloc(1, sizeof(*answers));

	err = answers ? event_queue_init(&answers->queue, to_context(context)) : ENOMEM;
	if (err) {
		free(answers);
		return refuse_null(err, "create_cmd_comp failed: %s", strerrordesc_np(err));
	}
	answers->shown.fd = answers->queue.bell.fd;
	event_init(&answers->event, 0, NULL);
	list_init(&answers->waiting);
	return &answers->shown;
}

EXPORT void mlx5dv_devx_destroy_cmd_comp(struct mlx5dv_devx_cmd_comp *cmd_comp)
{
	struct answers *answers = container_of(cmd_comp, struct answers, shown);

	if (reentered() || !event_queue_destroy(&answers->queue))
		return;
	list_for_each_safe(answer, &answers->waiting, struct answer, node)
		free(answer);
	free(answers);
}

/* Returns whether there was room. */
static bool keep(struct answers *answers, struct answer *answer)
{
	lock_take(&answers->lock, RANK_RINGS);

	bool fits = answers->bytes + answer->length <= MOST_WAITING_BYTES;

	if (fits) {
		answers->bytes += answer->length;
		list_append(&answers->waiting, &answer->node);
		event_raise(&answers->queue, &answers->event, &answers->wakeups);
	}
	unlock_and_wake(&answers->lock, RANK_RINGS, &answers->wakeups);
	return fits;
}

EXPORT int mlx5dv_devx_obj_query_async(struct mlx5dv_devx_obj *obj, const void *in, size_t inlen,
				       size_t outlen, uint64_t wr_id,
				       struct mlx5dv_devx_cmd_comp *cmd_comp)
{
	struct object *object = obj->object;
	int err = context_check_open(object->context);

	if (!err && outlen > MOST_WAITING_BYTES)
		err = refuse(EINVAL, "obj_query_async refused: an answer has at most %d bytes",
			     MOST_WAITING_BYTES);

	struct answer *answer = err ? NULL : malloc(sizeof(*answer) + outlen);

	if (!answer)
		return verb_result(err ?: ENOMEM);
	*answer = (struct answer){ .wr_id = wr_id, .length = outlen };
	err = devx_call(
		CALL_QUERY, object->context, &object,
		(struct mailbox){
			.in = in, .in_length = inlen, .out = answer->bytes, .out_length = outlen });
	/* A command that has failed says so in its answer. */
	if (!err || err == EREMOTEIO)
		err = keep(container_of(cmd_comp, struct answers, shown), answer)
			      ? 0
			      : refuse(EINVAL, "obj_query_async refused: too many answers wait");
	if (err)
		free(answer);
	return verb_result(err);
}

/* Returns 0, ENOENT if none waits, or ENOSPC if the oldest has more than `room` bytes. */
static int take(struct answers *answers, size_t room, struct answer **taken)
{
	int err = ENOENT;

	lock_take(&answers->lock, RANK_RINGS);
	if (!list_empty(&answers->waiting)) {
		*taken = list_first(&answers->waiting, struct answer, node);
		err = sizeof(struct mlx5dv_devx_async_cmd_hdr) + (*taken)->length > room ? ENOSPC
											 : 0;
	}
	if (!err) {
		list_remove(&(*taken)->node);
		answers->bytes -= (*taken)->length;
		event_try_take(&answers->queue);
	}
	lock_release(&answers->lock, RANK_RINGS);
	return err;
}

EXPORT int mlx5dv_devx_get_async_cmd_comp(struct mlx5dv_devx_cmd_comp *cmd_comp,
					  struct mlx5dv_devx_async_cmd_hdr *cmd_resp,
					  size_t cmd_resp_len)
{
	struct answers *answers = container_of(cmd_comp, struct answers, shown);
	struct answer *answer = NULL;
	int err = reentered() ? EDEADLK : take(answers, cmd_resp_len, &answer);

	while (err == ENOENT)
		err = event_wait(&answers->queue) ?: take(answers, cmd_resp_len, &answer);
	if (err)
		return verb_result(err);
	cmd_resp->wr_id = answer->wr_id;
	memcpy(cmd_resp->out_data, answer->bytes, answer->length);
	free(answer);
	return 0;
}
