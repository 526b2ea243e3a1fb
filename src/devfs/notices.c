/* Turns the agent's notices into rdma_cm events, on the control thread. */
#include "devfs/notices.h"

#include "base/sys.h"
#include "base/trace.h"
#include "client/component.h"
#include "client/fork.h"
#include "client/plugs.h"
#include "client/session.h"
#include "client/strangers.h"
#include "devfs/addresses.h"
#include "devfs/resolver.h"
#include "devfs/subnet.h"
#include "device/card.h"
#include "device/report.h"
#include "host/interfaces.h"

#define RESUME_PATIENCE (2 * SECOND)
#define RESUME_CHECK_PERIOD (100 * MICROSECOND)

static struct component component;

static void copy_private(uint8_t *to, uint8_t *length, const struct cm_message *message)
{
	size_t skipped =
		message->kind == CM_REQ || message->kind == CM_SIDR_REQ ? IP_HEADER_SIZE : 0;

	*length = (uint8_t)(cm_private_size(message->kind) - skipped);
	memcpy(to, message->private_data + skipped, *length);
}

/* The depths are turned round: what the peer initiates, we respond to. */
static void describe_offer(struct id_event *event, const struct cm_message *message)
{
	struct rdma_ucm_conn_param *param = &event->response.param.conn;

	*param = (struct rdma_ucm_conn_param){
		.qp_num = message->qpn,
		.srq = message->srq,
		.responder_resources = message->initiator_depth,
		.initiator_depth = message->responder_resources,
		.flow_control = message->flow_control,
		.retry_count = message->retry_count,
		.rnr_retry_count = message->rnr_retry_count,
	};
	copy_private(param->private_data, &param->private_data_len, message);
	event->response.ece = (struct rdma_ucm_ece){ message->ece_vendor, message->ece_options };
}

static void agree(struct agreement *agreed, const struct cm_message *offer)
{
	agreed->known = true;
	agreed->remote_qpn = offer->qpn;
	agreed->remote_psn = offer->psn;
	agreed->responder_resources = MIN(offer->initiator_depth, MAX_RD_ATOMIC);
	agreed->initiator_depth = MIN(offer->responder_resources, MAX_RD_ATOMIC);
	agreed->rnr_retry_count = offer->rnr_retry_count;
}

static bool announce_request(struct cm_id *listener, struct cm_id *id,
			     const struct message_cm *notice)
{
	const struct cm_message *request = &notice->message;
	uint16_t space;

	id->qp_type = listener->qp_type;
	if (request->kind == CM_REQ &&
	    id_is_xrc(id) != (request->transport == CM_TRANSPORT_EXTENDED))
		return refuse(
			false,
			"rdma_cm: rejects a request from %s: only one of the two ends is for XRC",
			gid_text(&notice->from.sgid));
	if (id->qp_type == IBV_QPT_XRC_SEND &&
	    mistake(EINVAL,
		    "rdma_cm: a request for XRC needs a listener of the type IBV_QPT_XRC_RECV"))
		return false;
	id->state = ID_CONNECTING;
	id->unread = id->passive = true;
	cm_get_endpoints(request, &space, &id->destination, &id->source.endpoint);
	if (!id_route_back(id, &notice->from, &request->path))
		return false;
	id_use_gid(id);

	struct id_event *event = id_raise(listener, UCM_CONNECT_REQUEST, 0);
	if (!event)
		return false;
	event->request = id;
	event->response.id = id->number;
	if (id_is_datagram(id)) {
		copy_private(event->response.param.ud.private_data,
			     &event->response.param.ud.private_data_len, request);
		return true;
	}
	describe_offer(event, request);
	agree(&id->agreed, request);
	id->agreed.retry_count = request->retry_count;
	id->mtu = tell_mtu(request->mtu);
	id->ack_timeout = listener->ack_timeout_set ? listener->ack_timeout : request->ack_timeout;
	if (listener->tos)
		id->route.traffic_class = listener->tos;
	return true;
}

static void take_request(const struct message_cm *notice)
{
	struct cm_id *listener = id_find_by_handle(notice->listener);
	struct cm_id *id =
		listener ? id_create(listener->channel, listener->source.space, 0) : NULL;

	if (!id) {
		session_call_in(ids_session,
				&(struct message){ .type = MESSAGE_CM,
						   .cm = { .what = CM_COMMAND_DESTROY,
							   .handle = notice->handle } },
				NULL);
		return;
	}
	id_set_handle(id, notice->handle);
	if (!announce_request(listener, id, notice))
		id_destroy(id);
}

static void take_datagram_reply(struct cm_id *id, const struct cm_message *reply)
{
	struct id_event *event =
		id_raise(id, reply->reason ? UCM_UNREACHABLE : UCM_ESTABLISHED, reply->reason);

	if (!event)
		return;

	struct rdma_ucm_ud_param *param = &event->response.param.ud;

	*param = (struct rdma_ucm_ud_param){ .qp_num = reply->qpn,
					     .qkey = reply->qkey,
					     .ah_attr = id_address_vector(id) };
	copy_private(param->private_data, &param->private_data_len, reply);
}

static const char *rejection_meaning(uint16_t reason)
{
	if (reason == CM_REJ_INVALID_SERVICE_ID)
		return ": nothing listens on that port";
	return reason == CM_REJ_CONSUMER ? ": its program said no" : "";
}

static void take_answer(struct cm_id *id, const struct cm_message *answer)
{
	bool rejected = answer->kind == CM_REJ;
	struct id_event *event =
		id_raise(id, rejected ? UCM_REJECTED : UCM_CONNECT_RESPONSE, answer->reason);

	if (rejected)
		explain("rdma_cm: %s rejects the connection with reason %u%s",
			gid_text(&id->destination.address), answer->reason,
			rejection_meaning(answer->reason));
	if (rejected && answer->reason == CM_REJ_INVALID_SERVICE_ID &&
	    link_is_local(id->route.link))
		strangers_mention();
	if (event)
		describe_offer(event, answer);
	if (!rejected)
		agree(&id->agreed, answer);
	id->connected = !rejected;
}

static void take_notice(struct cm_id *id, const struct message_cm *notice)
{
	switch (notice->what) {
	case CM_NOTICE_REPLY:
	case CM_NOTICE_REJECTED:
		if (id_is_datagram(id))
			take_datagram_reply(id, &notice->message);
		else
			take_answer(id, &notice->message);
		break;
	case CM_NOTICE_ESTABLISHED:
		id->connected = id->established = true;
		id_raise(id, UCM_ESTABLISHED, 0);
		break;
	case CM_NOTICE_UNREACHABLE:
		explain("rdma_cm: %s does not answer the connection manager",
			gid_text(&id->destination.address));
		id_raise(id, UCM_UNREACHABLE, -ETIMEDOUT);
		break;
	case CM_NOTICE_PEER_MOVED:
		explain("rdma_cm: %s has another MAC address now, so its id gets UNREACHABLE",
			gid_text(&id->destination.address));
		id_raise(id, UCM_UNREACHABLE, -ETIMEDOUT);
		break;
	case CM_NOTICE_DISCONNECTED:
		id->connected = false;
		id_raise(id, UCM_DISCONNECTED, notice->message.kind ? 0 : -ETIMEDOUT);
		break;
	default:
		id_raise(id, UCM_TIMEWAIT_EXIT, 0);
	}
}

static void report_loss(struct cm_id *id)
{
	if (id->uid)
		id_raise(id, id->connected ? UCM_DISCONNECTED : UCM_DEVICE_REMOVAL, 0);
	id->connected = false;
}

static void follow_plugs(void)
{
	plugs_refresh();
	plugs_announce();
}

static void take(struct message *message, const struct fd_list *fds)
{
	if (message->type == MESSAGE_COMMAND) {
		if (message->command.what == DEVICE_COMMAND_REPORT && fds->count)
			report_events(&message->command, fds->fds[0]);
		else
			follow_plugs();
		return;
	}
	if (message->type == MESSAGE_SA) {
		ids_lock();
		subnet_take_answer(&message->sa);
		ids_unlock();
		return;
	}
	/* A program may exit at either event, so data and reasons must come before it. */
	if (message->cm.what == CM_NOTICE_DISCONNECTED || message->cm.what == CM_NOTICE_REJECTED)
		card_drain();
	if (checking && message->cm.came_early &&
	    (message->cm.what == CM_NOTICE_REQUEST || message->cm.what == CM_NOTICE_REPLY))
		forgiven(
			"rdma_cm: a connection was asked for before rdma_listen() had been called");
	ids_lock();
	component.sequence = message->cm.sequence;

	struct cm_id *id = id_find_by_handle(message->cm.handle);

	if (id &&
	    (message->cm.what == CM_NOTICE_REJECTED || message->cm.what == CM_NOTICE_UNREACHABLE ||
	     message->cm.what == CM_NOTICE_DISCONNECTED))
		id->ended = true;
	/* Like the kernel, we say nothing of a request that the program has not accepted. */
	if (message->cm.what == CM_NOTICE_REQUEST)
		take_request(&message->cm);
	else if (id && id->uid)
		take_notice(id, &message->cm);
	ids_unlock();
}

/* If the session is another, its agent knows none of our ids. */
static void follow_session(void)
{
	ids_lock();
	if (ids_session != session_number()) {
		ids_forget_agent(report_loss);
		store_release(&ids_session, session_number());
		component.sequence = 0;
	}
	subnet_ask_again();
	ids_unlock();
	follow_plugs();
}

static int start(void)
{
	/* An id has events before its process opens the device. */
	trace_open(settings_get()->trace, (uint32_t)settings_get()->trace_buffer);
	plugs_listen(PLUGS_FOR_IDS, ids_remove_unplugged);
	follow_session();
	return 0;
}

static struct component component = { MESSAGE_OPEN_NOTICES, .start = start, .take = take,
				      .resume = follow_session };

/* The parent's ids stay the parent's: the child can only destroy its copies. */
static void in_child(void)
{
	ids_forget_agent(NULL);
	resolver_forget();
	subnet_forget();
}

int notices_get(void)
{
	static const struct fork_hooks hooks = { ids_lock, ids_unlock, in_child };

	on_fork(FORK_DEVFS, &hooks);
	return component_get(COMPONENT_DEVFS, &component);
}

void notices_put(void)
{
	component_put(COMPONENT_DEVFS);
}

int notices_ensure(void)
{
	int err = component_ensure(COMPONENT_DEVFS) ?: session_keep();

	/* After a lost session, the control thread has yet to open the new one's feed. */
	for (nanos began = sys_now(); !err && load_acquire(&ids_session) != session_number();
	     sys_sleep(RESUME_CHECK_PERIOD))
		if (sys_now() - began > RESUME_PATIENCE)
			err = ENODEV;
	return err;
}
