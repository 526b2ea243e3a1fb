/* Completion channels and asynchronous events. */
#include <stdlib.h>

#include "verbs/check/timing.h"

#define to_channel(handle) container_of(handle, struct channel, ibv)

/* Returns NULL with errno. */
static struct event *take_event(struct event_queue *queue, const lane_set *lanes)
{
	struct event *event;
	int err = 0;

	if (reentered())
		return null_with(EDEADLK);
	while (!(event = event_try_take(queue)) && !err) {
		if (lanes)
			card_hand_over(load_relaxed(lanes));
		err = event_wait(queue);
	}
	return event ?: null_with(err);
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (verb_result(reentered() ? EDEADLK : context_check_handle(context) ?: context_check_present(context) ?: injected_failure(TARGET_CREATE_COMP_CHANNEL)))
		return NULL;

	struct channel *channel = calloc(1, sizeof(*channel));
	int err = channel ? event_queue_init(&channel->events, to_context(context)) : ENOMEM;

	if (err) {
		free(channel);
		return refuse_null(err, "create_comp_channel failed: %s", strerrordesc_np(err));
	}
	channel->ibv = (struct ibv_comp_channel){ context, channel->events.bell.fd, 0 };
	return &channel->ibv;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (reentered())
		return 0;
	if (context_check_handle(channel->context))
		return verb_result(EINVAL);
	if (load_acquire(&channel->refcnt))
		return verb_result(
			refuse(EBUSY, "destroy_comp_channel refused: a CQ still uses it"));
	if (!event_queue_destroy(&to_channel(channel)->events))
		return 0;
	if (wary()) {
		channel->context = destroyed_context();
		destroyed_keep(to_channel(channel));
	} else {
		free(to_channel(channel));
	}
	return 0;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct event *event = take_event(&to_channel(channel)->events, &to_channel(channel)->lanes);

	if (!event)
		return -1;
	*cq = &((struct verbs_cq *)event->object)->ibv;
	if (unlikely(checking))
		check_event_was_due(to_cq(*cq));
	*cq_context = (*cq)->cq_context;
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
	struct event *event = take_event(&to_context(context)->async, NULL);

	if (!event)
		return -1;
	*result =
		(struct ibv_async_event){ .element.qp = event->object, .event_type = event->type };
	if (!event->object && event->type != IBV_EVENT_DEVICE_FATAL)
		result->element.port_num = 1;
	return 0;
}

/* `completed` is the count that libibverbs keeps in the object's public struct. */
static void acknowledge(struct ibv_context *context, uint32_t *completed, struct event *event)
{
	atomic_add(completed, 1);
	event_acknowledge(&to_context(context)->async, event, 1);
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_cq *cq = event->element.cq;
	struct ibv_srq *srq = event->element.srq;
	struct ibv_qp *qp = event->element.qp;
	struct ibv_wq *wq = event->element.wq;

	if (event->event_type == IBV_EVENT_CQ_ERR)
		acknowledge(cq->context, &cq->async_events_completed, &to_cq(cq)->overrun);
	if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
		acknowledge(srq->context, &srq->events_completed, &to_srq(srq)->limit);
	if (event->event_type == IBV_EVENT_SRQ_ERR)
		acknowledge(srq->context, &srq->events_completed, &to_srq(srq)->fatal);
	if (event->event_type == IBV_EVENT_WQ_FATAL)
		acknowledge(wq->context, &wq->events_completed,
			    &to_wq(wq)->inner.events[QP_EVENT_FATAL]);
	for (int i = 0; i < QP_EVENTS; i++)
		if (event->event_type == qp_event_types[i])
			acknowledge(qp->context, &qp->events_completed, &to_qp(qp)->events[i]);
}
