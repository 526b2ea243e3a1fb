/* Event channels and their subscriptions. */
#include "mlx5/devx/events.h"

#include <fcntl.h>
#include <stdlib.h>

#define CQ_SYNDROME_OVERRUN 1
#define MOST_EVENTS 16 /* in one call */
#define EVENT(name) (1U << EVENT_##name)
/* As in Linux, any of these may be asked of any object, though it may never come. */
#define EVENTS_OF_OBJECTS                                                                       \
	(EVENT(COMPLETION) | EVENT(MIGRATED) | EVENT(ESTABLISHED) | EVENT(SQ_DRAINED) |         \
	 EVENT(CQ_ERROR) | EVENT(QP_FATAL) | EVENT(MIGRATION_FAILED) | EVENT(INVALID_REQUEST) | \
	 EVENT(ACCESS_ERROR) | EVENT(SRQ_FATAL) | EVENT(LAST_WQE) | EVENT(SRQ_LIMIT) |          \
	 EVENT(DCT_DRAINED))

/* The subtypes of EVENT_PORT_CHANGE. Other events have none, which is 0. */
enum {
	PORT_WENT_DOWN = 1,
	PORT_CAME_UP = 4
};

struct event_channel {
	struct mlx5dv_devx_event_channel shown;
	struct event_queue queue;
	struct context *context;
	bool omits_data; /* and then gives one event for all of a subscription's that wait */
	struct list subscriptions;
};

struct subscription {
	struct list of_object, of_channel; /* under `lock` */
	struct event_channel *channel;
	struct event event;
	uint64_t cookie;
	uint32_t object_number;
	uint8_t subtype;
	int eventfd; /* our own copy of the one that gets the event in the channel's place; or -1 */
};

/* RANK_RINGS */
static struct lock lock;
/* The subscriptions that have no object, of all contexts. */
static struct list of_ports = LIST_INIT(of_ports);

enum event_number event_number_of(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_COMM_EST:
		return EVENT_ESTABLISHED;
	case IBV_EVENT_SQ_DRAINED:
		return EVENT_SQ_DRAINED;
	case IBV_EVENT_QP_REQ_ERR:
		return EVENT_INVALID_REQUEST;
	case IBV_EVENT_QP_ACCESS_ERR:
		return EVENT_ACCESS_ERROR;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return EVENT_LAST_WQE;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return EVENT_SRQ_LIMIT;
	case IBV_EVENT_SRQ_ERR:
		return EVENT_SRQ_FATAL;
	default:
		return EVENT_QP_FATAL;
	}
}

static void deliver(struct subscription *subscription, struct wakeups *wakeups)
{
	if (subscription->eventfd >= 0)
		sys_signal(subscription->eventfd);
	else
		event_raise(&subscription->channel->queue, &subscription->event, wakeups);
}

void devx_raise(struct object *object, enum event_number number, struct wakeups *wakeups)
{
	struct mlx5dv_devx_obj *handle = devx_handle(object);

	lock_take(&lock, RANK_RINGS);
	/* An object that is still being made has no list yet. */
	if (handle && handle->subscriptions.next)
		list_for_each(each, &handle->subscriptions, struct subscription, of_object)
			if (each->event.type == (int)number)
				deliver(each, wakeups);
	lock_release(&lock, RANK_RINGS);
}

static void raise_port_change(struct context *context, bool up, struct wakeups *wakeups)
{
	lock_take(&lock, RANK_RINGS);
	list_for_each(each, &of_ports, struct subscription, of_object)
		if (each->channel->context == context &&
		    each->subtype == (up ? PORT_CAME_UP : PORT_WENT_DOWN))
			deliver(each, wakeups);
	lock_release(&lock, RANK_RINGS);
}

/* `list` is an object's or a channel's, and `member` says which. */
static void end_subscriptions(struct list *list, size_t member)
{
	for (;;) {
		lock_take(&lock, RANK_RINGS);

		struct subscription *first =
			list_empty(list) ? NULL : (void *)((char *)list->next - member);

		if (first) {
			list_remove(&first->of_object);
			list_remove(&first->of_channel);
			event_withdraw(&first->channel->queue, &first->event);
		}
		lock_release(&lock, RANK_RINGS);
		if (!first)
			return;
		fd_drop(&first->eventfd);
		free(first);
	}
}

void devx_allow_subscriptions(struct mlx5dv_devx_obj *handle)
{
	lock_take(&lock, RANK_RINGS);
	list_init(&handle->subscriptions);
	lock_release(&lock, RANK_RINGS);
}

void devx_unsubscribe(struct mlx5dv_devx_obj *handle)
{
	end_subscriptions(&handle->subscriptions, offsetof(struct subscription, of_object));
}

EXPORT struct mlx5dv_devx_event_channel *
mlx5dv_devx_create_event_channel(struct ibv_context *context,
				 enum mlx5dv_devx_create_event_channel_flags flags)
{
	int err = direct_check(__func__, context);

	if (!err && flags & ~MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA)
		err = refuse(EINVAL, "create_event_channel refused: unknown flags");
	if (err)
		return null_with(err);

	struct event_channel *channel = calloc(1, sizeof(*channel));

	err = channel ? event_queue_init(&channel->queue, to_context(context)) : ENOMEM;
	if (err) {
		free(channel);
		return refuse_null(err, "create_event_channel failed: %s", strerrordesc_np(err));
	}
	channel->shown.fd = channel->queue.bell.fd;
	channel->context = to_context(context);
	channel->omits_data = flags;
	list_init(&channel->subscriptions);
	return &channel->shown;
}

EXPORT void mlx5dv_devx_destroy_event_channel(struct mlx5dv_devx_event_channel *event_channel)
{
	struct event_channel *channel = container_of(event_channel, struct event_channel, shown);

	if (reentered())
		return;
	end_subscriptions(&channel->subscriptions, offsetof(struct subscription, of_channel));
	if (event_queue_destroy(&channel->queue))
		free(channel);
}

static int check_event(const struct event_channel *channel, const struct mlx5dv_devx_obj *handle,
		       uint16_t number)
{
	if (handle && handle->object->context != channel->context)
		return refuse(EINVAL,
			      "subscribe_devx_event refused: the object is of another context");
	if (number >= 32 || !((handle ? EVENTS_OF_OBJECTS : EVENT(PORT_CHANGE)) >> number & 1))
		return refuse(EINVAL, "subscribe_devx_event refused: %s has no event %#x",
			      handle ? "an object" : "the device", number);
	return context_check_open(channel->context);
}

/* `plan` has its channel, its cookie, its subject, and the program's eventfd or -1. */
static int add_subscription(struct list *list, struct subscription plan, uint16_t number)
{
	struct subscription *new = malloc(sizeof(*new));
	int fd = plan.eventfd;

	if (!new)
		return ENOMEM;
	*new = plan;
	new->eventfd = -1;
	if (fd >= 0 && !fd_keep(&new->eventfd, (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0))) {
		int err = errno;

		free(new);
		return refuse(err, "subscribe_devx_event_fd failed: %s", strerrordesc_np(err));
	}
	event_init(&new->event, number, new);
	lock_take(&lock, RANK_RINGS);
	list_append(list, &new->of_object);
	list_append(&plan.channel->subscriptions, &new->of_channel);
	lock_release(&lock, RANK_RINGS);
	return 0;
}

/* `fd` is -1 for the channel itself. */
static int subscribe(struct event_channel *channel, struct mlx5dv_devx_obj *handle, uint16_t number,
		     uint64_t cookie, int fd)
{
	struct subscription plan = { .channel = channel, .cookie = cookie, .eventfd = fd };

	if (handle) {
		plan.object_number = handle->number;
		return add_subscription(&handle->subscriptions, plan, number);
	}
	store_release(&channel->context->on_port_change, raise_port_change);
	/* An event that waits holds no data, so each subtype has its own. */
	plan.subtype = PORT_WENT_DOWN;

	int err = add_subscription(&of_ports, plan, number);

	plan.subtype = PORT_CAME_UP;
	return err ?: add_subscription(&of_ports, plan, number);
}

/* NOLINTBEGIN(readability-non-const-parameter): mlx5dv.h has it so */
EXPORT int mlx5dv_devx_subscribe_devx_event(struct mlx5dv_devx_event_channel *event_channel,
					    struct mlx5dv_devx_obj *obj, uint16_t events_sz,
					    uint16_t events_num[], uint64_t cookie)
/* NOLINTEND(readability-non-const-parameter) */
{
	struct event_channel *channel = container_of(event_channel, struct event_channel, shown);
	size_t count = events_sz / sizeof(*events_num);
	int err = 0;

	if (!count || count > MOST_EVENTS || events_sz % sizeof(*events_num))
		err = refuse(
			EINVAL,
			"subscribe_devx_event refused: events_sz is %u, and must be the bytes of 1 to %d numbers",
			events_sz, MOST_EVENTS);
	for (size_t i = 0; i < count && !err; i++)
		err = check_event(channel, obj, events_num[i]);
	for (size_t i = 0; i < count && !err; i++)
		err = subscribe(channel, obj, events_num[i], cookie, -1);
	return verb_result(err);
}

/* A write to anything else could block a lane, or harm the program's file. */
static bool is_eventfd(int fd)
{
	static const char wanted[] = "anon_inode:[eventfd]";
	char path[48], target[sizeof(wanted)];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof(target)) ==
		       sizeof(wanted) - 1 &&
	       !memcmp(target, wanted, sizeof(wanted) - 1);
}

EXPORT int mlx5dv_devx_subscribe_devx_event_fd(struct mlx5dv_devx_event_channel *event_channel,
					       int fd, struct mlx5dv_devx_obj *obj,
					       uint16_t event_num)
{
	struct event_channel *channel = container_of(event_channel, struct event_channel, shown);
	int err = check_event(channel, obj, event_num);

	if (!err && !is_eventfd(fd))
		err = refuse(EINVAL, "subscribe_devx_event_fd refused: descriptor %d is no eventfd",
			     fd);
	return verb_result(err ?: subscribe(channel, obj, event_num, 0, fd));
}

static void describe(const struct subscription *subscription, uint8_t *entry)
{
	memset(entry, 0, EQE_BYTES);
	field_set(entry, EQE_TYPE, (uint64_t)subscription->event.type);
	if (subscription->event.type == EVENT_CQ_ERROR) {
		field_set(entry, EQE_FAILED_CQ, subscription->object_number);
		field_set(entry, EQE_CQ_SYNDROME, CQ_SYNDROME_OVERRUN);
	} else if (subscription->event.type == EVENT_PORT_CHANGE) {
		field_set(entry, EQE_SUBTYPE, subscription->subtype);
		field_set(entry, EQE_PORT, 1);
	} else {
		field_set(entry, EQE_NUMBER, subscription->object_number);
	}
}

/* Returns whether there was an event. The lock keeps its subscription from ending meanwhile. */
static bool take_event(struct event_channel *channel, struct mlx5dv_devx_async_event_hdr *to)
{
	lock_take(&lock, RANK_RINGS);

	struct event *event = event_try_take(&channel->queue);

	if (event) {
		const struct subscription *subscription = event->object;

		to->cookie = subscription->cookie;
		if (channel->omits_data)
			event_withdraw(&channel->queue, event);
		else
			describe(subscription, to->out_data);
	}
	lock_release(&lock, RANK_RINGS);
	return event;
}

EXPORT ssize_t mlx5dv_devx_get_event(struct mlx5dv_devx_event_channel *event_channel,
				     struct mlx5dv_devx_async_event_hdr *event_data,
				     size_t event_resp_len)
{
	struct event_channel *channel = container_of(event_channel, struct event_channel, shown);
	size_t size = sizeof(*event_data) + (channel->omits_data ? 0 : EQE_BYTES);
	int err = reentered() ? EDEADLK : 0;

	if (event_resp_len < size)
		err = refuse(EINVAL, "get_event refused: an event of this channel has %zu bytes",
			     size);
	while (!err && !take_event(channel, event_data))
		err = event_wait(&channel->queue);
	if (!err)
		return (ssize_t)size;
	/* libmlx5 gives both, and programs look at either. */
	errno = err;
	return -err;
}
