/* Sends replies to the program's netlink socket, from a thread if they do not fit at once. */
#include "netlink/delivery.h"

#include <stdlib.h>

#include "base/list.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/sys.h"
#include "client/component.h"
#include "client/fork.h"
#include "client/thread.h"

#define KERNEL_PORT 0
/* A socket with this much unread gets no further reply. The largest dump is smaller. */
#define BACKLOG_LIMIT_BYTES (64 << 20)
/* How often a reply that waits looks whether anyone is left to read it. */
#define READER_CHECK_MICROSECONDS 100000

/* One reply, of which the first `sent` bytes have gone. */
struct parcel {
	struct list node;
	char *bytes;
	size_t size, sent;
};

/* The replies that wait for one socket. Under the mutex; only its thread takes parcels off. */
struct delivery {
	struct list node;
	int fd;		/* the program's, which may close it at any time */
	uint64_t inode; /* tells the socket from a later one with the same descriptor */
	uint32_t port;	/* its address */
	int sender;
	struct list parcels;
	size_t backlog; /* the parcels' bytes */
};

static struct mutex mutex = MUTEX_INIT(RANK_NETLINK);
static struct list deliveries = LIST_INIT(deliveries);

static int connect_to(int fd, uint32_t port)
{
	struct sockaddr_nl address = { AF_NETLINK, .nl_pid = port };

	return syscall(SYS_connect, fd, &address, sizeof(address)) ? errno : 0;
}

void delivery_shut_out_others(int fd)
{
	connect_to(fd, KERNEL_PORT);
}

/* Returns 0 once all has gone, or an errno: ECONNREFUSED if the program has closed its socket. */
static int send_parcel(const struct delivery *delivery, struct parcel *parcel, int flags)
{
	struct sockaddr_nl to = { AF_NETLINK, .nl_pid = delivery->port };

	while (parcel->sent < parcel->size) {
		struct nlmsghdr *message = (void *)(parcel->bytes + parcel->sent);
		struct iovec data = { message, message->nlmsg_len };

		if (sys_sendmsg(delivery->sender, &(struct msghdr){ &to, sizeof(to), &data, 1 },
				flags) >= 0)
			parcel->sent += data.iov_len;
		else if (errno != EINTR)
			return errno;
	}
	return 0;
}

static void free_parcel(struct delivery *delivery, struct parcel *parcel)
{
	delivery->backlog -= parcel->size;
	list_remove(&parcel->node);
	free(parcel->bytes);
	free(parcel);
}

static void discard(struct delivery *delivery)
{
	list_for_each_safe(parcel, &delivery->parcels, struct parcel, node)
		free_parcel(delivery, parcel);
	fd_close(delivery->sender);
	list_remove(&delivery->node);
	free(delivery);
}

static void finish(struct delivery *delivery)
{
	/* Anyone may take the sender's address once it is closed. */
	if (sys_socket_inode(delivery->fd) == delivery->inode)
		delivery_shut_out_others(delivery->fd);
	discard(delivery);
}

static void *send_as_read(void *argument)
{
	struct delivery *delivery = argument;
	struct timeval period = { .tv_usec = READER_CHECK_MICROSECONDS };

	syscall(SYS_setsockopt, delivery->sender, SOL_SOCKET, SO_SNDTIMEO, &period, sizeof(period));
	mutex_lock(&mutex);
	for (int err = 0; !err && !list_empty(&delivery->parcels);) {
		struct parcel *parcel = list_first(&delivery->parcels, struct parcel, node);

		mutex_unlock(&mutex);
		do
			err = send_parcel(delivery, parcel, 0);
		while (err == EAGAIN && !program_has_ended());
		mutex_lock(&mutex);
		free_parcel(delivery, parcel);
	}
	finish(delivery);
	mutex_unlock(&mutex);
	return NULL;
}

static int open_sender(struct delivery *delivery)
{
	/* The kernel would choose our pid, which the program may want for its next socket. */
	struct sockaddr_nl address = { AF_NETLINK, .nl_pid = (uint32_t)sys_random() | 1U << 31 };

	fd_keep(&delivery->sender,
		(int)syscall(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_USERSOCK));
	if (delivery->sender < 0 || syscall(SYS_bind, delivery->sender, &address, sizeof(address)))
		return errno;
	/* So a write() to the program's socket is still refused meanwhile, and reaches our hook. */
	delivery_shut_out_others(delivery->sender);
	return connect_to(delivery->fd, address.nl_pid);
}

static int add_parcel(struct delivery *delivery, struct reply *reply)
{
	if (delivery->backlog > BACKLOG_LIMIT_BYTES)
		return refuse(ENOBUFS, "netlink: request refused: too many replies are unread");

	struct parcel *parcel = calloc(1, sizeof(*parcel));

	if (!parcel)
		return ENOMEM;
	parcel->bytes = reply->bytes;
	parcel->size = reply->size;
	reply->bytes = NULL;
	list_append(&delivery->parcels, &parcel->node);
	delivery->backlog += parcel->size;
	return 0;
}

static int start(int fd, struct reply *reply)
{
	struct delivery *delivery = malloc(sizeof(*delivery));

	if (!delivery)
		return ENOMEM;
	*delivery = (struct delivery){
		.fd = fd, .inode = sys_socket_inode(fd), .port = reply->port, .sender = -1
	};
	list_init(&delivery->parcels);
	list_append(&deliveries, &delivery->node);

	int err = open_sender(delivery) ?: add_parcel(delivery, reply);

	if (!err)
		err = send_parcel(delivery, list_first(&delivery->parcels, struct parcel, node),
				  MSG_DONTWAIT);
	if (err == EAGAIN) {
		if (!thread_start("urnic-netlink", send_as_read, delivery))
			return 0;
		err = ENOBUFS;
	}
	finish(delivery);
	return err;
}

static void lock(void)
{
	mutex_lock(&mutex);
}

static void unlock(void)
{
	mutex_unlock(&mutex);
}

/* The parent's threads go on with these. */
static void in_child(void)
{
	list_for_each_safe(delivery, &deliveries, struct delivery, node)
		discard(delivery);
}

static struct delivery *find(uint64_t inode)
{
	list_for_each(delivery, &deliveries, struct delivery, node)
		if (delivery->inode == inode)
			return delivery;
	return NULL;
}

int delivery_send(int fd, struct reply *reply)
{
	static const struct fork_hooks hooks = { lock, unlock, in_child };

	on_fork(FORK_NETLINK, &hooks);
	lock();

	struct delivery *under_way = find(sys_socket_inode(fd));
	int err = under_way ? add_parcel(under_way, reply) : start(fd, reply);

	unlock();
	free(reply->bytes);
	return err;
}
