/* Completion channels and asynchronous events. */
#include <stdlib.h>

#include "check/timing.h"
#include "objects/channel.h"
#include "objects/qp.h"
#include "verbs/handles.h"

/* Returns NULL with errno. */
static struct event *take_event(struct event_queue *queue)
{
	struct event *event;
	int err = 0;

	if (reentered())
		return null_with(EDEADLK);
	while (!(event = event_try_take(queue)) && !err)
		err = event_wait(queue);
	return event ?: null_with(err);
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (verb_result(context_check_usable(to_context(context))
				?: injected_failure(TARGET_CREATE_COMP_CHANNEL)))
		return NULL;

	struct verbs_channel *channel = calloc(1, sizeof(*channel));
	int err = channel ? event_queue_init(&channel->own.events, to_context(context)) : ENOMEM;

	if (err) {
		free(channel);
		return refuse_null(err, "create_comp_channel failed: %s", strerrordesc_np(err));
	}
	channel->ibv =
		(struct ibv_comp_channel){ .context = context, .fd = channel->own.events.bell.fd };
	channel->own.users = &channel->ibv.refcnt;
	return &channel->ibv;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (reentered())
		return 0;
	if (context_check_alive(to_context(channel->context)))
		return verb_result(EINVAL);
	if (load_acquire(&channel->refcnt))
		return verb_result(
			refuse(EBUSY, "destroy_comp_channel refused: a CQ still uses it"));
	if (!event_queue_destroy(&to_channel(channel)->events))
		return 0;
	channel->context = graveyard_context();
	free_warily(channel);
	return 0;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct ibv_cq *source =
		reentered() ? null_with(EDEADLK) : channel_take_event(to_channel(channel));

	if (!source)
		return -1;
	*cq = source;
	*cq_context = (*cq)->cq_context;
	if (unlikely(checking))
		check_event_was_due(to_cq(*cq));
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	atomic_add(&cq->comp_events_completed, nevents);
	if (cq->channel && !to_context(cq->context)->closing)
		event_acknowledge(&to_channel(cq->channel)->events, &to_cq(cq)->completion,
				  nevents);
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *result)
{
	struct event *event = take_event(&to_context(context)->async);

	if (!event)
		return -1;
	*result =
		(struct ibv_async_event){ .element.qp = event->object, .event_type = event->type };
	if (!event->object && event->type != IBV_EVENT_DEVICE_FATAL)
		result->element.port_num = 1;
	return 0;
}

/* `completed` is the count that libibverbs keeps in the handle. */
static void acknowledge(struct object *object, uint32_t *completed, enum ibv_event_type type)
{
	atomic_add(completed, 1);
	event_acknowledge(&object->context->async, object_event(object, type), 1);
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	enum ibv_event_type type = event->event_type;
	struct ibv_cq *cq = event->element.cq;
	struct ibv_srq *srq = event->element.srq;
	struct ibv_qp *qp = event->element.qp;
	struct ibv_wq *wq = event->element.wq;

	if (type == IBV_EVENT_CQ_ERR)
		acknowledge(&to_cq(cq)->object, &cq->async_events_completed, type);
	if (type == IBV_EVENT_SRQ_LIMIT_REACHED || type == IBV_EVENT_SRQ_ERR)
		acknowledge(&to_srq(srq)->object, &srq->events_completed, type);
	if (type == IBV_EVENT_WQ_FATAL)
		acknowledge(&to_wq(wq)->object, &wq->events_completed, type);
	for (int i = 0; i < QP_EVENTS; i++)
		if (type == qp_events[i])
			acknowledge(&to_qp(qp)->object, &qp->events_completed, type);
}
