/* The commands that make and end connections. */
#include <infiniband/verbs.h>

#include "base/identity.h"
#include "client/session.h"
#include "devfs/addresses.h"
#include "devfs/command.h"
#include "host/interfaces.h"

#define MAX_RETRIES 7
#define ECE_VENDOR_MASK 0xffffff

int command_listen(struct command *command)
{
	struct cm_id *id = command->id;
	int err = id->state == ID_IDLE ? id_bind(id, NULL) : 0;

	if (err)
		return err;
	if (id->state != ID_BOUND && id->state != ID_LISTENING)
		return refuse(EINVAL, "rdma_cm: listen refused: the id has a peer");
	if (id->state == ID_LISTENING &&
	    mistake(EINVAL, "rdma_cm: an id that listens is told to listen again"))
		return EINVAL;
	if (settings_get()->devices > 1) {
		struct message message = { .type = MESSAGE_PORT_INFO };

		port_info_get(&message.info, false);
		session_call(&message, NULL);
	}

	struct message call = { .cm.backlog = command->listen.backlog };

	err = id_call(id, CM_COMMAND_LISTEN, &call);
	if (call.cm.linux_error && (!err || strict))
		id_note_conflict(id->source.endpoint.port);
	if (!err)
		id->state = ID_LISTENING;
	return err;
}

static int set_private(struct cm_message *message, enum cm_kind kind, const uint8_t *data,
		       size_t length)
{
	size_t skipped = kind == CM_REQ || kind == CM_SIDR_REQ ? IP_HEADER_SIZE : 0;
	size_t capacity = cm_private_size(kind) - skipped;

	if (length > capacity)
		return refuse(EINVAL,
			      "rdma_cm: %zu bytes of private data exceed this message's %zu",
			      length, capacity);
	message->kind = kind;
	memcpy(message->private_data + skipped, data, length);
	return 0;
}

static int make_offer(const struct cm_id *id, enum cm_kind kind,
		      const struct rdma_ucm_conn_param *param, struct cm_message *message)
{
	struct port_info info;

	port_info_get(&info, false);
	message->guid = device_guid(info.guid, id->route.device);
	message->qpn = param->qp_num & QPN_MASK;
	message->qkey = id_is_datagram(id) ? id->qkey : 0;
	message->psn = id->agreed.own_psn;
	message->responder_resources = param->responder_resources;
	message->initiator_depth = param->initiator_depth;
	message->flow_control = !!param->flow_control;
	message->srq = !!param->srq;
	message->retry_count = MIN(param->retry_count, MAX_RETRIES);
	message->rnr_retry_count = MIN(param->rnr_retry_count, MAX_RETRIES);
	if (id_is_xrc(id)) {
		message->transport = CM_TRANSPORT_EXTENDED;
		message->extended_transport = CM_EXTENDED_XRC;
	}
	message->ack_delay = ACK_DELAY_EXPONENT;
	return set_private(message, kind, param->private_data, param->private_data_len);
}

static void offer_ece(struct cm_message *message, const struct rdma_ucm_ece *ece)
{
	if (message->kind != CM_REQ && message->kind != CM_REP)
		return;
	message->ece_vendor = ece->vendor_id & ECE_VENDOR_MASK;
	message->ece_options = ece->attr_mod;
}

int command_connect(struct command *command)
{
	const struct rdma_ucm_conn_param *param = &command->connect.conn_param;
	struct cm_id *id = command->id;
	struct message call = { 0 };
	struct cm_message *request = &call.cm.message;

	if (!param->valid || id->state != ID_ROUTE_RESOLVED || route_is_multicast(&id->route))
		return refuse(
			EINVAL,
			"rdma_cm: connect refused: it needs parameters, and a resolved route to one host");
	if (id->qp_type == IBV_QPT_XRC_RECV &&
	    mistake(EINVAL, "rdma_cm: the id of an XRC receive QP cannot connect; the sender does"))
		return EINVAL;

	int err = make_offer(id, id_is_datagram(id) ? CM_SIDR_REQ : CM_REQ, param, request);
	if (err)
		return err;
	offer_ece(request, &command->connect.ece);
	cm_set_endpoints(request, id->source.space, &id->source.endpoint, &id->destination);
	request->path = id->route;
	request->local_lid = request->remote_lid = id->route.dlid ?: PERMISSIVE_LID;
	if (id->route.link == LINK_SUBNET)
		request->local_lid = id->route.slid;
	request->mtu = id->mtu;
	request->rate = id->rate;
	request->ack_timeout = id->ack_timeout;

	err = id_call(id, CM_COMMAND_CONNECT, &call);
	if (err)
		return err;
	id->state = ID_CONNECTING;
	id->agreed.retry_count = request->retry_count;
	id->agreed.responder_resources = param->responder_resources;
	return 0;
}

static int check_connecting(const struct cm_id *id)
{
	return id->state == ID_CONNECTING
		       ? 0
		       : refuse(EINVAL, "rdma_cm: command refused: the id has no connection");
}

/* Without parameters, it confirms the peer's reply. */
int command_accept(struct command *command)
{
	const struct rdma_ucm_conn_param *param = &command->accept.conn_param;
	struct cm_id *id = command->id;
	struct message call = { 0 };

	if (!param->valid && !id->uid && !id_is_datagram(id))
		return refuse(EINVAL, "rdma_cm: accept refused: a request needs parameters");

	int err = check_connecting(id);

	if (err)
		return err;
	err = make_offer(id, id_is_datagram(id) ? CM_SIDR_REP : CM_REP, param, &call.cm.message);
	offer_ece(&call.cm.message, &command->accept.ece);
	if (!err && param->valid && !id->passive)
		err = mistake(
			EINVAL,
			"rdma_cm: rdma_accept() is called at the end that connects, which needs rdma_establish()");
	/* As in Linux, the peer is not left waiting for an answer that cannot be sent. */
	if (err)
		id_call(id, CM_COMMAND_REJECT,
			&(struct message){ .cm.message.reason = CM_REJ_CONSUMER });
	else
		err = id_call(id, CM_COMMAND_ACCEPT, &call);
	id->established |= !err && !id->passive;
	if (!err && param->valid && !id->uid) {
		id->uid = command->accept.uid;
		id->agreed.responder_resources = MIN(param->responder_resources, MAX_RD_ATOMIC);
		id->agreed.initiator_depth = MIN(param->initiator_depth, MAX_RD_ATOMIC);
	}
	return err;
}

int command_reject(struct command *command)
{
	const struct rdma_ucm_reject *reject = &command->reject;
	struct message call = { .cm.message.reason = reject->reason ?: CM_REJ_CONSUMER };
	struct cm_id *id = command->id;

	if (call.cm.message.reason != CM_REJ_CONSUMER &&
	    call.cm.message.reason != CM_REJ_VENDOR_OPTION)
		return refuse(EINVAL, "rdma_cm: reject refused: a program cannot give reason %u",
			      reject->reason);

	int err = check_connecting(id);

	if (!err)
		err = set_private(&call.cm.message, id_is_datagram(id) ? CM_SIDR_REP : CM_REJ,
				  reject->private_data, reject->private_data_len);
	if (!err)
		err = id_call(id, CM_COMMAND_REJECT, &call);
	id->ended |= !err;
	return err;
}

int command_disconnect(struct command *command)
{
	struct cm_id *id = command->id;

	/* Linux takes this from any id that has met its connection manager, connected or not. */
	if ((id->state == ID_CONNECTING && id_is_datagram(id)) ||
	    (id->state == ID_LISTENING && id->gid_index >= 0))
		return 0;

	/* A connection that was lost with the agent is already over. */
	int err = check_connecting(command->id)
			  ?: id_call(command->id, CM_COMMAND_DISCONNECT, &(struct message){ 0 });

	id->ended |= id->established;
	return err == ENODEV ? 0 : err;
}

int command_notify(struct command *command)
{
	if (command->notify.event != IBV_EVENT_COMM_EST)
		return refuse(EINVAL,
			      "rdma_cm: notify refused: only IBV_EVENT_COMM_EST is supported");
	return check_connecting(command->id)
		       ?: id_call(command->id, CM_COMMAND_ESTABLISH, &(struct message){ 0 });
}
