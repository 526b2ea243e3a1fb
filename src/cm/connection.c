/* A connection's life cycle: its ids, the retries of its last message, and time-wait. */
#include "cm/connection.h"

#include "base/invariant.h"

/* Faster than the kernel's fixed 4.3 s, since nothing between software peers is lossless. */
#define FIRST_RETRY (125 * MILLISECOND)
#define LAST_RETRY (2 * SECOND)
/* How long a message is repeated: for its owner, and once that has gone. */
#define PATIENCE (18 * SECOND)
#define ABANDONED_PATIENCE (2 * SECOND)
#define MIN_TIME_WAIT (100 * MILLISECOND)
#define MAX_TIME_WAIT (5 * SECOND)
/* The time that our MRA asks for, as an exponent for cm_duration(): 69 s, as the kernel asks. */
#define SERVICE_TIMEOUT 24
/* The DSCP lies above the two ECN bits of a traffic class. */
#define DSCP_SHIFT 2

static void start_timer(struct cm_connection *connection, nanos delay)
{
	timer_start(&connection->cm->timers, &connection->timer, delay);
}

static void give_up(struct cm_connection *connection)
{
	if (connection->state == CM_DREQ_SENT) {
		connection_report(connection, CM_EVENT_DISCONNECTED, NULL);
		connection_enter(connection, CM_TIME_WAIT);
		return;
	}
	if (!connection->datagram)
		connection_send(connection, CM_REJ,
				&(struct cm_message){ .reason = CM_REJ_TIMEOUT });
	connection_report(connection, CM_EVENT_UNREACHABLE, NULL);
	connection_enter(connection, CM_CLOSED);
}

static void on_timer(struct timer *timer)
{
	struct cm_connection *connection = container_of(timer, struct cm_connection, timer);

	invariant(connection->state == CM_REQ_SENT || connection->state == CM_REP_SENT ||
		  connection->state == CM_DREQ_SENT || connection->state == CM_TIME_WAIT);
	if (connection->state == CM_TIME_WAIT) {
		/* Only a connection that was made has a QP to wait for. */
		if (connection->last_sent.kind != CM_REJ && !connection->datagram)
			connection_report(connection, CM_EVENT_TIME_WAIT_OVER, NULL);
		connection_enter(connection, CM_CLOSED);
	} else if (connection->cm->now >= connection->give_up_at) {
		give_up(connection);
	} else {
		connection_resend(connection);
		connection->retry_delay = MIN(2 * connection->retry_delay, LAST_RETRY);
		start_timer(connection, connection->retry_delay);
	}
}

static bool id_taken(struct cm *cm, uint32_t id)
{
	table_for_each(other, &cm->by_local_id, id, struct cm_connection, by_local_id)
		return true;
	return !id;
}

void connection_open(struct cm *cm, struct cm_connection *connection, const struct route *route,
		     const struct cm_message *request)
{
	uint32_t id;

	do
		id = (uint32_t)next_random(&cm->random);
	while (id_taken(cm, id));
	connection->cm = cm;
	connection->route = *route;
	if (connection->has_dscp)
		connection->route.traffic_class = (uint8_t)(connection->dscp << DSCP_SHIFT) |
						  (route->flags & ROUTE_V1 ? 0 : ECN_CAPABLE);
	connection->datagram = request->kind == CM_SIDR_REQ;
	connection->ack_timeout = request->ack_timeout;
	table_add(&cm->by_local_id, &connection->by_local_id, id);
	timer_init(&connection->timer, on_timer);
}

void connection_meet(struct cm_connection *connection, const struct cm_message *message)
{
	struct cm *cm = connection->cm;

	connection->remote_id = message->local_id;
	connection->remote_qpn = message->qpn;
	connection->remote_guid = message->guid;
	table_add(&cm->by_remote_id, &connection->by_remote_id, message->local_id);
	if (!connection->datagram)
		table_add(&cm->by_remote_qpn, &connection->by_remote_qpn,
			  peer_key(message->guid, message->qpn));
}

static void address(const struct cm_connection *connection, struct cm_message *message,
		    enum cm_kind kind)
{
	message->kind = kind;
	message->transaction = connection->transaction;
	message->local_id = (uint32_t)connection->by_local_id.key;
	message->remote_id = connection->remote_id;
}

static enum cm_about unanswered_message(const struct cm_connection *connection)
{
	if (connection->state == CM_REQ_RECEIVED)
		return CM_ABOUT_REQ;
	if (connection->state == CM_REP_RECEIVED)
		return CM_ABOUT_REP;
	return CM_ABOUT_OTHER;
}

void connection_send(struct cm_connection *connection, enum cm_kind kind,
		     const struct cm_message *from)
{
	struct cm_message *message = &connection->last_sent;

	*message = from ? *from : (struct cm_message){ 0 };
	address(connection, message, kind);
	if (kind == CM_REJ) {
		/* A peer whose id we never learnt finds the connection by our GUID. */
		bool timeout = message->reason == CM_REJ_TIMEOUT;

		message->guid = timeout ? connection->guid : 0;
		message->reason_size = timeout ? sizeof(message->guid) : 0;
		message->about = unanswered_message(connection);
	}
	connection_resend(connection);
}

void connection_resend(struct cm_connection *connection)
{
	invariant(connection->last_sent.kind);
	connection->cm->ops->send(connection->cm, &connection->route, &connection->last_sent);
}

void connection_stall(struct cm_connection *connection, enum cm_about about)
{
	struct cm_message message = { .about = about, .service_timeout = SERVICE_TIMEOUT };

	address(connection, &message, CM_MRA);
	connection->cm->ops->send(connection->cm, &connection->route, &message);
}

void connection_enter(struct cm_connection *connection, enum cm_state state)
{
	connection->state = state;
	connection->extended = false;
	timer_stop(&connection->timer);
	/* The peer is free to use its QP again. */
	if (state >= CM_TIME_WAIT)
		table_remove(&connection->by_remote_qpn);
	if (state == CM_REQ_SENT || state == CM_REP_SENT || state == CM_DREQ_SENT) {
		connection->retry_delay = FIRST_RETRY;
		connection->give_up_at = connection->cm->now +
					 (connection->abandoned ? ABANDONED_PATIENCE : PATIENCE);
		start_timer(connection, FIRST_RETRY);
	} else if (state == CM_TIME_WAIT) {
		/* A SIDR_REP is never confirmed, so it is kept for as long as a retry may take. */
		start_timer(connection, connection->datagram
						? MAX_TIME_WAIT
						: CLAMP(cm_duration(connection->ack_timeout),
							MIN_TIME_WAIT, MAX_TIME_WAIT));
	} else if (state == CM_CLOSED) {
		table_remove(&connection->by_local_id);
		table_remove(&connection->by_remote_id);
		if (connection->abandoned)
			connection->cm->ops->release(connection);
	}
}

static void restore_entry(struct table *table, struct table_entry *entry, bool wanted)
{
	if (wanted && entry->node.next)
		table_add(table, entry, entry->key);
	else
		entry->node = (struct list){ 0 };
}

void cm_restore(struct cm *cm, struct cm_connection *connection)
{
	enum cm_state state = connection->state;
	nanos give_up_at = connection->give_up_at;

	connection->cm = cm;
	restore_entry(&cm->by_local_id, &connection->by_local_id, state != CM_CLOSED);
	restore_entry(&cm->by_remote_id, &connection->by_remote_id, state != CM_CLOSED);
	restore_entry(&cm->by_remote_qpn, &connection->by_remote_qpn, state < CM_TIME_WAIT);
	timer_init(&connection->timer, on_timer);
	if (state != CM_CLOSED)
		connection_enter(connection, state);
	connection->give_up_at = MAX(connection->give_up_at, give_up_at);
}

void connection_report(struct cm_connection *connection, enum cm_event event,
		       const struct cm_message *message)
{
	if (!connection->abandoned)
		connection->cm->ops->event(connection, event, message);
}

void connection_disconnect(struct cm_connection *connection)
{
	connection->transaction = next_random(&connection->cm->random);
	connection_send(connection, CM_DREQ, &(struct cm_message){ .qpn = connection->remote_qpn });
	connection_enter(connection, CM_DREQ_SENT);
}

void connection_establish(struct cm_connection *connection)
{
	invariant(connection->state == CM_REP_SENT);
	connection_enter(connection, CM_ESTABLISHED);
	connection_report(connection, CM_EVENT_ESTABLISHED, NULL);
	if (connection->wants_disconnect)
		connection_disconnect(connection);
}
