/* Creates, numbers and destroys rdma_cm ids, and queues their events. */
#include "devfs/ids.h"

#include <stdlib.h>

#include "base/sys.h"
#include "base/trace.h"
#include "client/plugs.h"
#include "client/session.h"
#include "host/interfaces.h"

/* 0.54 s, as the kernel's connection manager chooses on RoCE. */
#define DEFAULT_ACK_TIMEOUT 17

/* Small numbers for objects: librdmacm indexes an array with them. */
struct numbering {
	void **objects;
	uint32_t lowest_free;
};

static struct mutex mutex = MUTEX_INIT(RANK_CM_IDS);
static struct wakeups wakeups;
static struct numbering ids, memberships;
static struct table by_handle;
uint32_t ids_session;

void ids_lock(void)
{
	mutex_lock(&mutex);
}

void ids_unlock(void)
{
	mutex_unlock_and_wake(&mutex, &wakeups);
}

/* Returns a zeroed object, or NULL. */
static void *number_new(struct numbering *numbering, size_t size, uint32_t *number)
{
	numbering->objects = numbering->objects ?: sys_pages(MAX_CM_IDS * sizeof(void *));
	if (!numbering->objects)
		return NULL;
	while (numbering->lowest_free < MAX_CM_IDS && numbering->objects[numbering->lowest_free])
		numbering->lowest_free++;
	*number = numbering->lowest_free;
	return *number < MAX_CM_IDS ? numbering->objects[*number] = calloc(1, size) : NULL;
}

static void *number_find(const struct numbering *numbering, uint32_t number)
{
	return numbering->objects && number < MAX_CM_IDS ? numbering->objects[number] : NULL;
}

static void number_free(struct numbering *numbering, uint32_t number)
{
	free(numbering->objects[number]);
	numbering->objects[number] = NULL;
	numbering->lowest_free = MIN(numbering->lowest_free, number);
}

struct cm_id *id_create(struct cm_channel *channel, uint16_t space, uint64_t uid)
{
	uint32_t number;
	struct cm_id *id = number_new(&ids, sizeof(*id), &number);

	if (!id)
		return NULL;
	id->number = number;
	id->uid = uid;
	id->creator = checking ? getpid() : 0;
	id->channel = channel;
	id->source.space = space;
	id->gid_index = -1;
	id->ack_timeout = DEFAULT_ACK_TIMEOUT;
	id->qkey = UDP_QKEY;
	id->agreed.own_psn = sys_random() & PSN_MASK;
	list_append(&channel->ids, &id->channel_node);
	list_init(&id->events);
	list_init(&id->memberships);
	list_init(&id->resolution.node);
	list_init(&id->path_question.node);
	id->rate = IBV_RATE_100_GBPS;
	return id;
}

static void free_event(struct id_event *event)
{
	event_withdraw(&event->id->channel->events, &event->event);
	list_remove(&event->id_node);
	free(event);
}

/* Leaves the ids of its unread requests alone. */
static void destroy_one(struct cm_id *id)
{
	list_for_each_safe(membership, &id->memberships, struct membership, node)
		membership_destroy(membership);
	list_for_each_safe(event, &id->events, struct id_event, id_node)
		free_event(event);
	id_call(id, CM_COMMAND_DESTROY, &(struct message){ 0 });
	gid_use_set(&id->gid_use, -1);
	table_remove(&id->by_handle);
	list_remove(&id->channel_node);
	list_remove(&id->resolution.node);
	list_remove(&id->path_question.node);
	number_free(&ids, id->number);
}

void id_destroy(struct cm_id *id)
{
	list_for_each(event, &id->events, struct id_event, id_node)
		if (event->request)
			destroy_one(event->request);
	destroy_one(id);
}

void ids_try_visit(void (*visit)(const struct cm_id *id))
{
	if (!ids.objects || reentered() || pthread_mutex_trylock(&mutex.inner))
		return;
	for (uint32_t number = 0; number < MAX_CM_IDS; number++)
		if (ids.objects[number])
			visit(ids.objects[number]);
	pthread_mutex_unlock(&mutex.inner);
}

struct cm_id *id_find(const struct cm_channel *channel, uint32_t number)
{
	struct cm_id *id = number_find(&ids, number);

	return id && id->channel == channel && !id->unread ? id : NULL;
}

int id_miss_error(uint32_t number)
{
	const struct cm_id *id = number_find(&ids, number);

	return id && !id->unread ? EINVAL : ENOENT;
}

void id_use_gid(struct cm_id *id)
{
	int slot = id->gid_index < 0
			   ? -1
			   : port_info_slot(id->route.device, (unsigned int)id->gid_index);

	id->life = plugs_life(id->route.device);
	gid_use_set(&id->gid_use, slot);
	if (slot >= 0)
		gid_slot_note_read(slot);
}

/* As in the kernel, it gives up its port and its connection at once. */
static void remove_id(struct cm_id *id)
{
	if (id->uid)
		id_raise(id, UCM_DEVICE_REMOVAL, 0);
	id->removed = true;
	id->connected = false;
	list_remove(&id->resolution.node);
	list_remove(&id->path_question.node);
	gid_use_set(&id->gid_use, -1);
	id_call(id, CM_COMMAND_DESTROY, &(struct message){ 0 });
	table_remove(&id->by_handle);
	id->by_handle.key = 0;
}

void ids_remove_unplugged(void)
{
	static uint32_t seen_lives;
	uint32_t lives = 0;

	ids_lock();
	for (uint32_t device = 0; device < MAX_DEVICES; device++)
		lives += plugs_life(device);
	for (uint32_t number = 0; lives != seen_lives && number < MAX_CM_IDS; number++) {
		struct cm_id *id = number_find(&ids, number);

		if (id && id->gid_index >= 0 && !id->removed &&
		    !plugs_has_kept(id->route.device, id->life))
			remove_id(id);
	}
	seen_lives = lives;
	ids_unlock();
}

struct cm_id *id_find_by_handle(uint32_t handle)
{
	table_for_each(id, &by_handle, handle, struct cm_id, by_handle)
		return id;
	return NULL;
}

void id_set_handle(struct cm_id *id, uint32_t handle)
{
	table_add(&by_handle, &id->by_handle, handle);
}

static void rehome(struct cm_id *id, struct cm_channel *channel)
{
	id->channel = channel;
	list_move(&channel->ids, &id->channel_node);
}

void id_move(struct cm_id *id, struct cm_channel *channel)
{
	list_for_each(event, &id->events, struct id_event, id_node) {
		event_withdraw(&id->channel->events, &event->event);
		event_raise(&channel->events, &event->event, &wakeups);
		if (event->request)
			rehome(event->request, channel);
	}
	rehome(id, channel);
}

void ids_forget_agent(void (*report_loss)(struct cm_id *id))
{
	for (size_t i = 0; i < ARRAY_SIZE(by_handle.buckets); i++) {
		if (!by_handle.buckets[i].next)
			continue;
		list_for_each_safe(id, &by_handle.buckets[i], struct cm_id, by_handle.node) {
			table_remove(&id->by_handle);
			id->by_handle.key = 0;
			if (report_loss)
				report_loss(id);
		}
	}
}

static void explain_refusal(enum cm_what what, int err)
{
	static const char *const names[] = {
		[CM_COMMAND_LISTEN] = "listen",	   [CM_COMMAND_CONNECT] = "connect",
		[CM_COMMAND_ACCEPT] = "accept",	   [CM_COMMAND_REJECT] = "reject",
		[CM_COMMAND_ESTABLISH] = "notify", [CM_COMMAND_DISCONNECT] = "disconnect",
	};
	const char *reason = strerrordesc_np(err);

	if (err == ECONNRESET)
		reason = "the id was lost with the agent, or is the parent process's";
	else if (err == EINVAL)
		reason = "the connection is not in a state for that";
	if (what < ARRAY_SIZE(names) && names[what])
		explain("rdma_cm: %s refused: %s", names[what], reason);
}

int id_call(const struct cm_id *id, enum cm_what what, struct message *message)
{
	message->type = MESSAGE_CM;
	message->cm.what = what;
	message->cm.device = id->route.device;
	message->cm.handle = (uint32_t)id->by_handle.key;
	int err = message->cm.handle || what == CM_COMMAND_BIND
			  ? session_call_in(ids_session, message, NULL)
			  : ECONNRESET;

	/* When two ends connect to each other at once, one may reject what the other has withdrawn.
	 */
	bool crossed = what == CM_COMMAND_REJECT && err == EINVAL && !id->uid;

	if (err && !crossed)
		explain_refusal(what, err);
	return err == ECONNRESET ? ENODEV : err;
}

struct id_event *id_raise(struct cm_id *id, enum ucm_event type, int status)
{
	struct id_event *event = calloc(1, sizeof(*event));

	if (!event) {
		complain("out of memory: an rdma_cm event is lost");
		return NULL;
	}
	trace_mark(TRACE_CM_EVENT, .number = id->number, .value = id->source.endpoint.port,
		   .length = (uint32_t)status, .detail = type);
	event->id = id;
	event->response = (struct rdma_ucm_event_resp){
		.uid = id->uid, .id = id->number, .event = type, .status = (uint32_t)status
	};
	list_append(&id->events, &event->id_node);
	event_init(&event->event, type, event);
	event->event.subject = (uint32_t)id->by_handle.key;
	event_raise(&id->channel->events, &event->event, &wakeups);
	return event;
}

struct cm_id *id_take_event(struct cm_channel *channel, struct rdma_ucm_event_resp *response)
{
	struct event *taken = event_try_take(&channel->events);

	if (!taken)
		return NULL;

	struct id_event *event = taken->object;
	struct cm_id *id = event->id;

	*response = event->response;
	id->events_reported++;
	if (event->membership)
		event->membership->events_reported++;
	if (event->request) {
		event->request->unread = false;
		id_call(event->request, CM_COMMAND_READ, &(struct message){ 0 });
	}
	free_event(event);
	return id;
}

struct membership *membership_create(struct cm_id *id, uint64_t uid)
{
	uint32_t number;
	struct membership *membership = number_new(&memberships, sizeof(*membership), &number);

	if (membership) {
		membership->number = number;
		membership->id = id;
		membership->uid = uid;
		list_init(&membership->join.node);
		list_append(&id->memberships, &membership->node);
	}
	return membership;
}

struct id_event *membership_raise(struct membership *membership, int status)
{
	struct id_event *event =
		id_raise(membership->id, status ? UCM_MULTICAST_ERROR : UCM_MULTICAST_JOIN, status);

	if (event) {
		event->membership = membership;
		event->response.uid = membership->uid;
		event->response.id = membership->number;
	}
	return event;
}

struct membership *membership_find(const struct cm_channel *channel, uint32_t number)
{
	struct membership *membership = number_find(&memberships, number);

	return membership && membership->id->channel == channel ? membership : NULL;
}

void membership_destroy(struct membership *membership)
{
	list_for_each_safe(event, &membership->id->events, struct id_event, id_node)
		if (event->membership == membership)
			free_event(event);
	if (list_linked(&membership->join.node)) {
		membership->join.asked.what = SA_LEAVE;
		session_call_in(
			ids_session,
			&(struct message){ .type = MESSAGE_SA, .sa = membership->join.asked },
			NULL);
		list_remove(&membership->join.node);
	}
	list_remove(&membership->node);
	number_free(&memberships, membership->number);
}
