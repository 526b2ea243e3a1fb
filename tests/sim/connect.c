#include "connect.h"

static struct end *end_of(struct cm_connection *connection)
{
	return container_of(connection, struct end, connection);
}

static void on_send(struct cm *cm, const struct route *route, const struct cm_message *message)
{
	uint8_t mad[MAD_SIZE];

	trace("cm sends kind %#x, id %#x to %#x, reason %u", message->kind, message->local_id,
	      message->remote_id, message->reason);
	mad_build(mad, message);

	struct packet packet = mad_packet(route, mad, 0);
	network_send(&container_of(cm, struct host, cm)->port, &packet);
}

void connect_receive(struct host *host, const struct packet *packet)
{
	struct cm_message message;
	const char *problem = mad_parse(&message, packet->payload, packet->length);

	require(!problem, "a sound MAD was dropped: %s", problem);
	cm_receive(&host->cm, packet->route, &message);
}

/* The parameters of any message from this end. The service id names the server. */
static struct cm_message describe(const struct end *end)
{
	struct cm_message message = {
		.kind = is_datagram(end) ? CM_SIDR_REQ : CM_REQ,
		.service_id = (uint64_t)((end->is_client ? end->peer : end) - cluster.ends),
		.guid = end->host->engine->lane_id,
		.qpn = qp_number(&end->qp),
		.qkey = end->attr.qkey,
		.psn = end->attr.rq_psn,
		.responder_resources = end->attr.max_dest_rd_atomic,
		.transport = end->qp.kind == QP_UC,
		.mtu = end->attr.path_mtu,
		.ack_timeout = end->attr.timeout,
		.path = end->route,
	};

	message.path.link = LINK_UDP;

	memcpy(message.private_data, end->private_data, CM_PRIVATE_MAX);
	return message;
}

static void check_private_data(const struct end *end, const struct cm_message *message)
{
	require_of(end,
		   !memcmp(message->private_data, end->peer->private_data,
			   cm_private_size(message->kind)),
		   "the private data in a message of kind %#x is not what was sent", message->kind);
}

/* Takes the QP's parameters from the wire, so that the data shows whether they came through. */
static void learn(struct end *end, const struct cm_message *message)
{
	check_private_data(end, message);
	end->phase = PHASE_DECIDING;
	/* A slow program makes the cm ask for more time. */
	end->decide_at = world.now + any_scale(MICROSECOND, one_in(8) ? SECOND : MILLISECOND);
	if (is_datagram(end)) {
		require_of(end,
			   !end->is_client || (message->qpn == qp_number(&end->peer->qp) &&
					       message->qkey == end->peer->attr.qkey),
			   "the service resolved to QP %#x, Q_Key %#x", message->qpn,
			   message->qkey);
		return;
	}
	end->attr.dest_qp_num = message->qpn;
	end->attr.sq_psn = message->psn;
	end->attr.max_rd_atomic = message->responder_resources;
	if (!end->is_client)
		end->attr.path_mtu = message->mtu;
}

static struct cm_connection *on_request(struct cm *cm, const struct route *from,
					const struct cm_message *message, uint16_t *reason)
{
	require(message->service_id < cluster.end_count, "a request for an unknown service");

	struct end *end = &cluster.ends[message->service_id];

	require_of(end, cm == &end->host->cm && gid_equal(&from->sgid, &end->route.dgid),
		   "its request came to the wrong host, or from it");
	require_of(end, end->connection.state == CM_IDLE || end->connection.state == CM_CLOSED,
		   "one request was offered twice");
	if (end->phase != PHASE_IDLE || !end->listens) {
		*reason = CM_REJ_INVALID_SERVICE_ID;
		return NULL;
	}
	learn(end, message);
	return &end->connection;
}

static bool has_left(const struct end *end)
{
	return end->phase >= PHASE_LEAVING;
}

static void close_qp(struct end *end)
{
	end->broken = true;
	end_modify(end, IBV_QPS_ERR, 0);
	end_wake(end);
}

static void finish(struct end *end)
{
	close_qp(end);
	end->phase = PHASE_ENDING;
	end->decide_at = world.now + any_scale(MICROSECOND, 300 * MILLISECOND);
}

static void start_receiving(struct end *end)
{
	end_modify(end, IBV_QPS_RTR,
		   IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

static void start_sending(struct end *end)
{
	if (!end->broken)
		end_modify(end, IBV_QPS_RTS,
			   IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				   IBV_QP_MAX_QP_RD_ATOMIC);
	end->phase = PHASE_RUNNING;
	end->has_run = true;
	totals.connections += end->is_client;
	end_wake(end);
}

static void take_refusal(struct end *end, const struct cm_message *message)
{
	const struct end *peer = end->peer;

	require_of(end, has_left(peer) || !peer->listens || cluster.long_storm,
		   "expected a connection, saw a refusal with reason %u", message->reason);
	if (peer->rejects && peer->leave_at > world.now && message->reason == CM_REJ_CONSUMER)
		check_private_data(end, message);
	finish(end);
}

static void on_event(struct cm_connection *connection, enum cm_event event,
		     const struct cm_message *message)
{
	struct end *end = end_of(connection);
	bool in_turn = end->phase == PHASE_WAITING;

	trace("QP %#x has cm event %d", qp_number(&end->qp), event);
	switch (event) {
	case CM_EVENT_REPLY:
		if (is_datagram(end) && message->reason != SIDR_SUCCESS)
			take_refusal(end, message);
		else
			learn(end, message);
		break;
	case CM_EVENT_ESTABLISHED:
		require_of(end, end->peer->has_run, "is established, but its peer never was");
		start_sending(end);
		break;
	case CM_EVENT_REJECTED:
		in_turn = !has_left(end);
		take_refusal(end, message);
		break;
	case CM_EVENT_UNREACHABLE:
		require_of(end, cluster.long_storm, "the cm gave up, though the faults were brief");
		finish(end);
		break;
	case CM_EVENT_DISCONNECTED:
		in_turn = end->phase == PHASE_RUNNING || end->phase == PHASE_LEAVING;
		require_of(end, has_left(end) || has_left(end->peer), "neither end disconnected");
		require_of(end, message || cluster.long_storm, "its DREQ was never confirmed");
		finish(end);
		break;
	case CM_EVENT_TIME_WAIT_OVER:
		in_turn = end->phase == PHASE_ENDING;
		break;
	}
	require_of(end, in_turn, "cm event %d came out of turn", event);
}

static void on_release(struct cm_connection *connection)
{
	struct end *end = end_of(connection);

	require_of(end, end->phase == PHASE_OVER && !end->released, "was released out of turn");
	end->released = true;
}

static void let_go(struct end *end)
{
	end->phase = PHASE_OVER;
	cm_abandon(&end->host->cm, &end->connection);
}

static int decide(struct end *end)
{
	struct cm_message message = describe(end);

	if (end->phase == PHASE_IDLE) {
		end->phase = PHASE_WAITING;
		return cm_connect(&end->host->cm, &end->connection, &message);
	}
	if (end->phase == PHASE_ENDING) {
		let_go(end);
		return 0;
	}
	if (end->rejects) {
		message.reason = CM_REJ_CONSUMER;
		finish(end);
		return cm_reject(&end->connection, &message);
	}
	start_receiving(end);
	if (end->is_client || is_datagram(end))
		start_sending(end);
	else
		end->phase = PHASE_WAITING;
	return end->is_client && is_datagram(end) ? 0 : cm_accept(&end->connection, &message);
}

/* By disconnecting, or as a process that dies. */
static int leave(struct end *end)
{
	close_qp(end);
	if (end->phase != PHASE_RUNNING || is_datagram(end) || one_in(3)) {
		let_go(end);
		return 0;
	}
	end->phase = PHASE_LEAVING;
	return cm_disconnect(&end->connection);
}

void connect_act(struct end *end)
{
	int err = 0;

	if (end->leave_at <= world.now && !has_left(end)) {
		end->decide_at = NEVER;
		err = leave(end);
	} else if (end->decide_at <= world.now) {
		end->decide_at = NEVER;
		err = decide(end);
	} else if (end->has_data && end->phase == PHASE_WAITING) {
		err = cm_establish(&end->connection);
	}
	require_of(end, !err, "the cm refused a command with error %d", err);
}

nanos connect_next(const struct end *end)
{
	return has_left(end) ? end->decide_at : MIN(end->decide_at, end->leave_at);
}

void connect_tear_down(void)
{
	for_each_end(end) {
		const struct end *peer = end->peer;
		bool is_told = !is_datagram(end) && end->phase == PHASE_RUNNING &&
			       peer->phase == PHASE_RUNNING && peer->leave_at != NEVER;

		if (!has_left(end) && (!is_told || one_in(3))) {
			nanos soon = world.now + any_scale(MICROSECOND, MILLISECOND);

			end->leave_at = MIN(end->leave_at, soon);
		}
	}
}

void connect_begin(void)
{
	static const struct cm_ops ops = {
		.send = on_send, .request = on_request, .event = on_event, .release = on_release
	};

	for_each_host(host)
		cm_init(&host->cm, &ops, random_bits());
	for_each_end(end) {
		random_bytes(end->private_data, CM_PRIVATE_MAX);
		end->listens = end->is_client || !one_in(50);
		end->rejects = !is_datagram(end) || !end->is_client ? one_in(60) : false;
		end->decide_at = end->is_client ? world.now + any_scale(100, MILLISECOND) : NEVER;
		end->leave_at =
			one_in(25) ? world.now + any_scale(10 * MICROSECOND, SECOND) : NEVER;
	}
}
