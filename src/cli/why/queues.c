/* Finds the completions and events that have waited for their process since the first look. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/stat_words.h"
#include "cli/why/judges.h"
#include "cli/why/words.h"
#include "queue/cq.h"

static struct reason reason_at(const struct verdict *verdict, const struct actor *actor,
			       enum cause cause, uint32_t qpn)
{
	const struct end *end = scene_find_qp(verdict->scene, actor->host, qpn);
	struct reason reason = { .cause = cause,
				 .culprit = party_of(actor),
				 .peer = party_at(scene_find_peer(verdict->scene, end)),
				 .urgent = true };

	reason.culprit.qpn = qpn;
	return reason;
}

/* As in "QP 0x14a001, whose peer is QP 0x2c2000 of rank 1 (train, pid 31 on node2)". */
static const char *qp_and_peer(const struct reason *reason, char *text)
{
	int used = snprintf(text, WORDS_SIZE, "QP %#x", reason->culprit.qpn);

	if (reason->peer.actor)
		snprintf(text + used, WORDS_SIZE - (size_t)used, ", whose peer is QP %#x of %.500s",
			 reason->peer.qpn, WHO(reason->peer.actor));
	return text;
}

static bool shares_with_armed(const struct process_entry *entry, const struct cq_facts *cq)
{
	for (const struct cq_facts *other = entry->cqs; other < entry->cqs + entry->cq_count;
	     other++)
		if (other->channel == cq->channel && other->arm)
			return true;
	return false;
}

/* For a CQ whose channel a thread sleeps on. */
static void judge_wake_up(struct verdict *verdict, const struct actor *actor,
			  const struct cq_facts *cq, const struct cq_facts *then)
{
	struct reason reason = reason_at(verdict, actor, CAUSE_NOT_ARMED, cq->qpn);
	/* Many programs take their sends' completions only when something else has woken them. */
	bool matters = cq->receives || cq->status;
	const char *why =
		"The CQ is not armed, so no event will come: call ibv_req_notify_cq(), and poll once more, before each sleep";

	if (cq->unread_events) {
		if (!then->unread_events)
			return;
		reason.cause = CAUSE_UNREAD_EVENT;
		why = "The CQ has an event that nobody has read, and an edge-triggered or one-shot epoll does not report that again";
	} else if (cq->arm == CQ_ARMED) {
		reason.cause = CAUSE_ARMED_LATE;
		why = "The CQ was armed too late, and only a new completion raises an event: poll once more after ibv_req_notify_cq()";
	} else if (cq->arm) {
		reason.cause = CAUSE_NOT_SOLICITED;
		why = "The CQ is armed only for solicited completions: these came before that, or were sent without IBV_SEND_SOLICITED";
	}
	if (!matters && (reason.cause == CAUSE_NOT_SOLICITED ||
			 (reason.cause == CAUSE_NOT_ARMED && shares_with_armed(actor->now, cq))))
		return;
	reason.culprit.cq = cq;
	verdict_add(verdict, reason,
		    "%s sleeps on the channel of CQ %u, which holds %u completion%s of %s. %s.",
		    WHO(actor), cq->number, cq->unpolled, plural(cq->unpolled),
		    qp_and_peer(&reason, WORDS), why);
}

static void judge_error(struct verdict *verdict, const struct actor *actor,
			const struct cq_facts *cq)
{
	bool is_flush = cq->status == IBV_WC_WR_FLUSH_ERR;
	const struct end *end = scene_find_qp(verdict->scene, actor->host, cq->qpn);
	struct reason reason = reason_at(
		verdict, actor, is_flush ? CAUSE_FLUSHED : CAUSE_ERROR_COMPLETION, cq->qpn);

	/* After a disconnection, no program need look at the flushes. */
	if (is_flush && (!end || end->now->ended))
		return;
	reason.culprit.cq = cq;
	verdict_add(verdict, reason,
		    "%s has not taken an error completion from CQ %u: %s for wr_id %#" PRIx64
		    " of %s. It %s.",
		    WHO(actor), cq->number, status_name(cq->status), cq->wr_id,
		    qp_and_peer(&reason, WORDS),
		    actor->doing == DOING_POLLS ? "polls only other CQs"
						: doing_words(actor->doing, false));
}

static void judge_cq(struct verdict *verdict, const struct actor *actor, const struct cq_facts *cq)
{
	const struct cq_facts *then = scene_left_since(actor, cq);

	if (!then)
		return;
	if (cq->awaited || then->awaited)
		judge_wake_up(verdict, actor, cq, then);
	if (cq->status && then->status)
		judge_error(verdict, actor, cq);
}

/* NULL for those that a program may well leave alone. */
static const char *async_event_name(uint8_t type, bool *is_of_qp)
{
#define NAMED(name) [IBV_EVENT_##name] = "IBV_EVENT_" #name
	static const char *const names[] = {
		NAMED(CQ_ERR),	     NAMED(QP_FATAL), NAMED(QP_REQ_ERR), NAMED(QP_ACCESS_ERR),
		NAMED(DEVICE_FATAL), NAMED(SRQ_ERR),  NAMED(WQ_FATAL),	 NAMED(SRQ_LIMIT_REACHED),
	};
#undef NAMED

	*is_of_qp = type >= IBV_EVENT_QP_FATAL && type <= IBV_EVENT_QP_ACCESS_ERR;
	return type < ARRAY_SIZE(names) ? names[type] : NULL;
}

static bool lacks_receives(const struct verdict *verdict, const struct actor *actor)
{
	for (uint32_t i = 0; i < verdict->count; i++)
		if (verdict->reasons[i].cause == CAUSE_NO_RECEIVE &&
		    verdict->reasons[i].culprit.actor == actor)
			return true;
	return false;
}

static void judge_async_event(struct verdict *verdict, const struct actor *actor,
			      const struct event_facts *event)
{
	bool is_of_qp;
	const char *name = async_event_name(event->type, &is_of_qp);
	struct reason reason =
		reason_at(verdict, actor, CAUSE_ASYNC_EVENT, is_of_qp ? event->subject : 0);
	const struct end *end = scene_find_qp(verdict->scene, actor->host, reason.culprit.qpn);

	/* Most programs never read these, and one may have found out and recovered in another way.
	 */
	if (!name || (is_of_qp ? !end || end->now->state != IBV_QPS_ERR : !actor->still) ||
	    (event->type == IBV_EVENT_SRQ_LIMIT_REACHED && !lacks_receives(verdict, actor)))
		return;
	verdict_add(verdict, reason, "%s has not taken the asynchronous event %s%s%s. It %s.",
		    WHO(actor), name,
		    is_of_qp			      ? " of "
		    : event->type == IBV_EVENT_CQ_ERR ? ", which says that a CQ has overrun"
						      : "",
		    is_of_qp ? qp_and_peer(&reason, WORDS) : "", doing_words(actor->doing, false));
}

/* By librdmacm's numbers. A request has a cause of its own, and the last two change nothing. */
static const char *cm_event_name(uint8_t type)
{
	static const char *const names[] = {
		"ADDR_RESOLVED",
		"ADDR_ERROR",
		"ROUTE_RESOLVED",
		"ROUTE_ERROR",
		NULL,
		"CONNECT_RESPONSE",
		"CONNECT_ERROR",
		"UNREACHABLE",
		"REJECTED",
		"ESTABLISHED",
		"DISCONNECTED",
		"DEVICE_REMOVAL",
		"MULTICAST_JOIN",
		"MULTICAST_ERROR",
	};

	return type < ARRAY_SIZE(names) ? names[type] : NULL;
}

static const struct object_facts *find_id(const struct snapshot *snapshot, uint32_t handle)
{
	for (uint32_t i = 0; i < snapshot->id_count; i++)
		if (snapshot->ids[i].number == handle && id_has_peer(&snapshot->ids[i]))
			return &snapshot->ids[i];
	return NULL;
}

static void judge_cm_event(struct verdict *verdict, const struct actor *actor,
			   const struct event_facts *event)
{
	const char *name = cm_event_name(event->type);

	/* A program whose data flows need not care for the connection's events. */
	if (!name || !actor->still)
		return;

	const struct object_facts *id = find_id(&actor->host->snapshot, event->subject);
	struct reason reason = reason_at(verdict, actor, CAUSE_CM_EVENT, id ? id->id.qpn : 0);

	verdict_add(verdict, reason, "%s has not taken the event RDMA_CM_EVENT_%s%s%s%s%s. It %s.",
		    WHO(actor), name, id ? " of its connection with " : "",
		    id ? ENDPOINT(&id->id.destination) : "", reason.culprit.qpn ? ", on " : "",
		    reason.culprit.qpn ? qp_and_peer(&reason, WORDS) : "",
		    doing_words(actor->doing, false));
}

static void judge_event(struct verdict *verdict, const struct actor *actor,
			const struct event_facts *event)
{
	bool of_cq = event->source == EVENTS_OF_CQS;

	if (event->awaited_acks)
		verdict_add(
			verdict, reason_at(verdict, actor, CAUSE_UNACKNOWLEDGED, 0),
			"%s is destroying %s, which waits until %s has acknowledged the %u event%s that it took.",
			WHO(actor), of_cq ? "a CQ" : "a QP, an SRQ or a CQ",
			of_cq ? "ibv_ack_cq_events()" : "ibv_ack_async_event()",
			event->awaited_acks, plural(event->awaited_acks));
	else if (event->source == EVENTS_OF_CONTEXT)
		judge_async_event(verdict, actor, event);
	else
		judge_cm_event(verdict, actor, event);
}

void judge_queues(struct verdict *verdict)
{
	for_each_actor(actor, verdict->scene) {
		const struct process_entry *now = actor->now, *then = actor->then;

		/* One that a debugger has stopped may answer, but cannot be blamed for more. */
		if (actor->doing <= DOING_UNKNOWN)
			continue;
		for (uint32_t i = 0; i < now->cq_count; i++)
			judge_cq(verdict, actor, &now->cqs[i]);
		for (uint32_t i = 0; i < now->event_count && then->event_count; i++)
			if (bsearch(&now->events[i], then->events, then->event_count,
				    sizeof(*now->events), by_event))
				judge_event(verdict, actor, &now->events[i]);
	}
}
