/* What a connection's owner asks of it. */
#include <errno.h>

#include "cm/connection.h"

/* What we tell a peer of our own timing: 1.07 s, and as many tries as the field holds. */
#define RESPONSE_TIMEOUT 18
#define MAX_RETRIES 15

void cm_init(struct cm *cm, const struct cm_ops *ops, uint64_t seed)
{
	cm->ops = ops;
	cm->random = seed;
	timers_init(&cm->timers);
}

int cm_connect(struct cm *cm, struct cm_connection *connection, const struct cm_message *request)
{
	struct cm_message message = *request;

	if (connection->state != CM_IDLE ||
	    (request->kind != CM_REQ && request->kind != CM_SIDR_REQ))
		return EINVAL;
	message.local_timeout = message.remote_timeout = RESPONSE_TIMEOUT;
	message.max_retries = MAX_RETRIES;
	message.pkey = route_pkey(&request->path);

	connection_open(cm, connection, &request->path, request);
	connection->transaction = next_random(&cm->random);
	connection->guid = request->guid;
	connection->local_qpn = request->qpn;
	connection_send(connection, request->kind, &message);
	connection_enter(connection, CM_REQ_SENT);
	return 0;
}

static void answer_datagram(struct cm_connection *connection, const struct cm_message *answer,
			    enum sidr_status status)
{
	struct cm_message message = *answer;

	message.reason = status;
	message.service_id = connection->last_sent.service_id;
	connection_send(connection, CM_SIDR_REP, &message);
	connection_enter(connection, CM_TIME_WAIT);
}

int cm_accept(struct cm_connection *connection, const struct cm_message *answer)
{
	if (connection->state == CM_REP_RECEIVED) {
		connection_send(connection, CM_RTU, NULL);
		connection_enter(connection, CM_ESTABLISHED);
	} else if (connection->state != CM_REQ_RECEIVED) {
		return EINVAL;
	} else if (connection->datagram) {
		answer_datagram(connection, answer, SIDR_SUCCESS);
	} else {
		connection->guid = answer->guid;
		connection->local_qpn = answer->qpn;
		connection_send(connection, CM_REP, answer);
		connection_enter(connection, CM_REP_SENT);
	}
	return 0;
}

int cm_reject(struct cm_connection *connection, const struct cm_message *answer)
{
	if (connection->state < CM_REQ_SENT || connection->state > CM_REP_RECEIVED ||
	    (connection->datagram && connection->state != CM_REQ_RECEIVED))
		return EINVAL;
	if (connection->datagram) {
		answer_datagram(connection, answer, SIDR_REJECTED);
	} else {
		connection_send(connection, CM_REJ, answer);
		connection_enter(connection, CM_TIME_WAIT);
	}
	return 0;
}

int cm_establish(struct cm_connection *connection)
{
	if (connection->state != CM_REP_SENT)
		return connection->state == CM_ESTABLISHED ? EISCONN : EINVAL;
	connection_establish(connection);
	return 0;
}

int cm_disconnect(struct cm_connection *connection)
{
	if (connection->state == CM_IDLE || connection->datagram)
		return EINVAL;
	if (connection->state == CM_ESTABLISHED) {
		connection_disconnect(connection);
	} else if (connection->state == CM_DREQ_RECEIVED) {
		connection_send(connection, CM_DREP, NULL);
		connection_enter(connection, CM_TIME_WAIT);
	} else if (connection->state == CM_REP_SENT) {
		/* The peer may not know of the connection yet. */
		connection->wants_disconnect = true;
	}
	return 0;
}

void cm_abandon(struct cm *cm, struct cm_connection *connection)
{
	connection->abandoned = true;
	switch (connection->state) {
	case CM_IDLE:
	case CM_CLOSED:
		cm->ops->release(connection);
		break;
	case CM_REQ_SENT:
		if (cm_reject(connection, &(struct cm_message){ .reason = CM_REJ_TIMEOUT }))
			connection_enter(connection, CM_CLOSED);
		break;
	case CM_REQ_RECEIVED:
	case CM_REP_RECEIVED:
		cm_reject(connection, &(struct cm_message){ .reason = CM_REJ_CONSUMER });
		break;
	case CM_REP_SENT:
		/* The peer may be connected already, and then it must see a disconnection. */
		connection->wants_disconnect = true;
		connection_enter(connection, CM_REP_SENT);
		break;
	case CM_ESTABLISHED:
		if (connection->xrc_target)
			connection_enter(connection, CM_CLOSED);
		else
			connection_disconnect(connection);
		break;
	default:
		cm_disconnect(connection);
	}
}
