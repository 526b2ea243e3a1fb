/* What the peer's messages do to a connection. */
#include "cm/connection.h"

/* A peer cannot make us wait without end. */
#define MAX_SERVICE_TIME (120 * SECOND)

static struct route reverse(const struct route *from)
{
	struct route back = route_reverse(from);

	back.hop_limit = DEFAULT_HOP_LIMIT;
	back.traffic_class &= ~ECN_MASK;
	return back;
}

static bool is_from_peer(const struct cm_connection *connection, const struct route *from)
{
	return link_is_local(connection->route.link) == link_is_local(from->link) &&
	       gid_equal(&connection->route.dgid, &from->sgid);
}

static struct cm_connection *find_by_local_id(struct cm *cm, const struct route *from, uint32_t id)
{
	table_for_each(connection, &cm->by_local_id, id, struct cm_connection, by_local_id)
		if (is_from_peer(connection, from))
			return connection;
	return NULL;
}

static struct cm_connection *find_by_remote_id(struct cm *cm, const struct route *from,
					       const struct cm_message *message)
{
	table_for_each(connection, &cm->by_remote_id, message->local_id, struct cm_connection,
		       by_remote_id)
		if (is_from_peer(connection, from) && connection->remote_guid == message->guid)
			return connection;
	return NULL;
}

/* Answers a message for which there is no connection. */
static void answer(struct cm *cm, const struct route *from, const struct cm_message *message,
		   enum cm_kind kind, uint16_t reason)
{
	struct route back = reverse(from);
	struct cm_message reply = {
		.kind = kind,
		.transaction = message->transaction,
		.local_id = message->remote_id,
		.remote_id = message->local_id,
		.service_id = message->service_id,
		.about = message->kind == CM_REP ? CM_ABOUT_REP : CM_ABOUT_REQ,
		.reason = reason,
	};

	cm->ops->send(cm, &back, &reply);
}

/* A peer that offers a QP which we think is connected has forgotten that connection. */
static bool ends_stale_connection(struct cm *cm, const struct route *from,
				  const struct cm_message *message)
{
	uint64_t key = peer_key(message->guid, message->qpn);

	table_for_each(old, &cm->by_remote_qpn, key, struct cm_connection, by_remote_qpn) {

		if (!is_from_peer(old, from) || old->remote_qpn != message->qpn)
			continue;
		if (old->state == CM_ESTABLISHED)
			connection_disconnect(old);
		return true;
	}
	return false;
}

static void repeat_request(struct cm_connection *connection)
{
	enum cm_kind last = connection->last_sent.kind;

	if (connection->state == CM_REQ_RECEIVED && !connection->datagram)
		connection_stall(connection, CM_ABOUT_REQ);
	else if (connection->state == CM_REP_SENT || last == CM_REJ || last == CM_SIDR_REP)
		connection_resend(connection);
}

static void take_request(struct cm *cm, const struct route *from, const struct cm_message *message)
{
	struct cm_connection *connection = find_by_remote_id(cm, from, message);
	bool datagram = message->kind == CM_SIDR_REQ;
	uint16_t reason = 0;

	if (connection) {
		repeat_request(connection);
		return;
	}
	if (!datagram && ends_stale_connection(cm, from, message))
		reason = CM_REJ_STALE;
	else
		connection = cm->ops->request(cm, from, message, &reason);
	if (!connection) {
		if (reason)
			answer(cm, from, message, datagram ? CM_SIDR_REP : CM_REJ,
			       datagram ? SIDR_UNSUPPORTED : reason);
		return;
	}

	struct route back = reverse(from);

	if (!datagram)
		back.traffic_class = message->path.traffic_class;
	connection_open(cm, connection, &back, message);
	connection_meet(connection, message);
	connection->xrc_target = !datagram && message->transport == CM_TRANSPORT_EXTENDED;
	connection->transaction = message->transaction;
	connection->last_sent.service_id = message->service_id;
	connection_enter(connection, CM_REQ_RECEIVED);
}

static void take_reply(struct cm_connection *connection, const struct route *from,
		       const struct cm_message *message)
{
	if (connection->state == CM_REP_RECEIVED) {
		connection_stall(connection, CM_ABOUT_REP);
	} else if (connection->state != CM_REQ_SENT) {
		if (connection->last_sent.kind == CM_RTU || connection->last_sent.kind == CM_REJ)
			connection_resend(connection);
	} else if (ends_stale_connection(connection->cm, from, message)) {
		struct cm_message stale = { .kind = CM_REJ, .reason = CM_REJ_STALE };

		connection->remote_id = message->local_id;
		connection_report(connection, CM_EVENT_REJECTED, &stale);
		cm_reject(connection, &stale);
	} else {
		connection_meet(connection, message);
		connection_enter(connection, CM_REP_RECEIVED);
		connection_report(connection, CM_EVENT_REPLY, message);
	}
}

static void take_more_time(struct cm_connection *connection, const struct cm_message *message)
{
	enum cm_state waiting = message->about == CM_ABOUT_REQ ? CM_REQ_SENT : CM_REP_SENT;
	nanos until =
		connection->cm->now + MIN(cm_duration(message->service_timeout), MAX_SERVICE_TIME);

	if (connection->state != waiting || connection->abandoned || connection->extended)
		return;
	connection->give_up_at = MAX(connection->give_up_at, until);
	connection->extended = true;
}

static void take_rejection(struct cm_connection *connection, const struct cm_message *message)
{
	if (connection->state >= CM_DREQ_RECEIVED)
		return;
	/*
	 * A late answer to a repeated REQ or REP says nothing of a connection that has since been
	 * made.
	 */
	if (connection->state >= CM_ESTABLISHED && message->reason != CM_REJ_TIMEOUT &&
	    message->reason != CM_REJ_CONSUMER)
		return;
	if (connection->state == CM_DREQ_SENT) {
		connection_report(connection, CM_EVENT_DISCONNECTED, message);
		connection_enter(connection, CM_TIME_WAIT);
		return;
	}
	connection_report(connection, CM_EVENT_REJECTED, message);
	/* A repeat of the request may still be on its way, and must not count as a new one. */
	connection->last_sent = (struct cm_message){ .kind = CM_REJ,
						     .reason = CM_REJ_STALE,
						     .remote_id = connection->remote_id };
	connection_enter(connection, connection->remote_id ? CM_TIME_WAIT : CM_CLOSED);
}

static void take_disconnect(struct cm_connection *connection, const struct route *from,
			    const struct cm_message *message)
{
	switch (connection->state) {
	case CM_REP_SENT:
		/* The peer connected and left, and its RTU is lost or late. */
		connection_report(connection, CM_EVENT_ESTABLISHED, NULL);
		/* fallthrough */
	case CM_REP_RECEIVED:
	case CM_ESTABLISHED:
	case CM_DREQ_SENT:
		connection->wants_disconnect |= connection->state == CM_DREQ_SENT;
		connection->transaction = message->transaction;
		connection_enter(connection, CM_DREQ_RECEIVED);
		connection_report(connection, CM_EVENT_DISCONNECTED, message);
		if (connection->wants_disconnect)
			cm_disconnect(connection);
		break;
	case CM_TIME_WAIT:
		answer(connection->cm, from, message, CM_DREP, 0);
		break;
	default:
		break;
	}
}

static void take_message(struct cm_connection *connection, const struct route *from,
			 const struct cm_message *message)
{
	if (message->kind == CM_REP) {
		take_reply(connection, from, message);
	} else if (message->kind == CM_MRA) {
		take_more_time(connection, message);
	} else if (message->kind == CM_REJ) {
		take_rejection(connection, message);
	} else if (message->kind == CM_DREQ) {
		take_disconnect(connection, from, message);
	} else if (message->kind == CM_RTU && connection->state == CM_REP_SENT) {
		connection_establish(connection);
	} else if (message->kind == CM_DREP && connection->state == CM_DREQ_SENT) {
		connection_report(connection, CM_EVENT_DISCONNECTED, message);
		connection_enter(connection, CM_TIME_WAIT);
	} else if (message->kind == CM_SIDR_REP && connection->state == CM_REQ_SENT) {
		connection_report(connection, CM_EVENT_REPLY, message);
		connection_enter(connection, CM_CLOSED);
	}
}

static bool belongs_to(const struct cm_connection *connection, const struct cm_message *message)
{
	if (connection->datagram != (message->kind == CM_SIDR_REP))
		return false;
	if (message->kind == CM_DREQ && message->qpn != connection->local_qpn)
		return false;
	return !connection->remote_id || connection->remote_id == message->local_id;
}

bool cm_receive(struct cm *cm, const struct route *from, const struct cm_message *message)
{
	if (message->kind == CM_REQ || message->kind == CM_SIDR_REQ) {
		take_request(cm, from, message);
		return true;
	}

	bool by_guid = message->kind == CM_REJ && !message->remote_id;
	struct cm_connection *connection = by_guid ? find_by_remote_id(cm, from, message)
						   : find_by_local_id(cm, from, message->remote_id);

	if (connection && belongs_to(connection, message))
		take_message(connection, from, message);
	else if (message->kind == CM_DREQ)
		answer(cm, from, message, CM_DREP, 0);
	else if (message->kind == CM_REP)
		answer(cm, from, message, CM_REJ, CM_REJ_INVALID_COMM_ID);
	else
		return false;
	return true;
}
