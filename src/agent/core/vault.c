/* The vault as a datagram socket that is connected to itself, with descriptors in its queue. */
#include "agent/core/vault.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "abi/protocol.h"
#include "agent/core/depot.h"
#include "agent/core/identity.h"
#include "base/log.h"
#include "base/sys.h"

/* The kernel's limit for one message is 253. */
#define BATCH 250
/* No agent listens under this one. */
#define VAULT_NAME AGENT_NAMES

/* The whole set is queued anew before the old one is dropped, so a complete one is always there. */
struct batch {
	uint32_t first, total;
	uint32_t tags[BATCH];
};

union batch_control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(BATCH * sizeof(int))];
};

struct contents {
	uint32_t count;
	struct entry {
		uint32_t tag;
		int fd;
		bool claimed;
	} * entries;
};

static int vault = -1;
static struct contents contents;
static uint32_t queued; /* messages */
static int depot = -1;	/* while it holds the contents, nothing is queued */

bool vault_exists(void)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	/* It is connected to itself, and so refuses all others. */
	bool exists = connect(fd, (const void *)&address,
			      instance_address(&own_instance, VAULT_NAME, &address)) &&
		      errno == EPERM;

	fd_close(fd);
	return exists;
}

static bool lock_for_agent(int fd)
{
	return !fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_len = 1 });
}

int vault_fd(void)
{
	return vault;
}

void vault_close_copy(int fd)
{
	fd_close(fd);
	lock_for_agent(vault);
}

static bool append(struct contents *to, struct entry entry)
{
	struct entry *entries = reallocarray(to->entries, to->count + 1, sizeof(entry));

	if (!entries)
		return false;
	to->entries = entries;
	entries[to->count++] = entry;
	return true;
}

static void close_all(struct contents *set)
{
	while (set->count)
		fd_close(set->entries[--set->count].fd);
	free(set->entries);
	set->entries = NULL;
}

/* Adds what a depot holds, if there is one. Returns 0 or an errno. */
static int open_depot(void)
{
	struct deposit deposit;
	int err = 0;

	depot = depot_connect(&own_instance);
	while (depot >= 0 && !(err = depot_receive(depot, &deposit)) && deposit.tag)
		if (!append(&contents, (struct entry){ .tag = deposit.tag, .fd = deposit.fd }))
			return ENOMEM;
	return err;
}

/* If the depot has failed, the next vault_store() queues it all. */
static void tell_depot(uint32_t tag, int fd)
{
	if (depot >= 0 && depot_put(depot, (struct deposit){ .tag = tag, .fd = fd }))
		fd_drop(&depot);
}

int vault_create(void)
{
	struct sockaddr_un address;
	socklen_t size = instance_address(&own_instance, VAULT_NAME, &address);

	vault = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/* If a stopped client of an earlier agent has the name, the kernel chooses one. */
	if (bind(vault, (const void *)&address, size) &&
	    bind(vault, (const void *)&address, sizeof(sa_family_t)))
		return errno;
	size = sizeof(address);
	if (getsockname(vault, (void *)&address, &size) ||
	    connect(vault, (const void *)&address, size))
		return errno;
	/* A stranger may have sent something before the connect(). */
	while (recv(vault, NULL, 0, 0) >= 0)
		;
	lock_for_agent(vault);

	int err = open_depot();

	/* It is an earlier agent's, whose clients are gone. */
	while (contents.count) {
		tell_depot(contents.entries[--contents.count].tag, -1);
		fd_close(contents.entries[contents.count].fd);
	}
	return err;
}

/* Adds the next batch to `set`. Returns 0 or an errno, which is EAGAIN after the last. */
static int peek_batch(int fd, struct contents *set, bool *complete)
{
	struct batch batch;
	union batch_control control = { .header.cmsg_len = CMSG_LEN(0) };
	struct msghdr message = { NULL, 0,	  &(struct iovec){ &batch, sizeof(batch) },
				  1,	&control, sizeof(control) };
	ssize_t size = recvmsg(fd, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (size != sizeof(batch))
		return size < 0 ? errno : EPROTO;

	const int *fds = (const int *)CMSG_DATA(&control.header);
	int err = message.msg_flags & MSG_CTRUNC ? EMFILE : 0;

	if (batch.first != set->count)
		close_all(set);
	for (size_t i = 0; CMSG_LEN(i * sizeof(int)) < control.header.cmsg_len; i++)
		if (!append(set, (struct entry){ batch.tags[i], fds[i] }))
			err = ENOMEM;
	*complete = set->count == batch.total;
	return err;
}

int vault_inherit(int fd)
{
	struct contents next = { 0 };
	int err = 0;

	/* With a peek offset, each look goes on to the next message and leaves them all queued. */
	if (!lock_for_agent(fd))
		err = EBUSY;
	else if (sys_set_option(fd, SOL_SOCKET, SO_PEEK_OFF, 0))
		err = errno;
	for (bool complete = false; !err && !(err = peek_batch(fd, &next, &complete)); queued++) {
		if (complete) {
			close_all(&contents);
			contents = next;
			next = (struct contents){ 0 };
		}
	}
	close_all(&next);
	if (err == EAGAIN)
		err = contents.count ? 0 : open_depot();
	if (!err) {
		vault = fd;
		return 0;
	}
	fd_drop(&depot);
	close_all(&contents);
	fd_close(fd);
	queued = 0;
	return err;
}

static struct entry *find(uint32_t tag)
{
	for (uint32_t i = 0; i < contents.count; i++)
		if (contents.entries[i].tag == tag)
			return &contents.entries[i];
	return NULL;
}

int vault_claim(uint32_t tag)
{
	struct entry *entry = find(tag);

	if (!entry)
		return minus_one_with(ENOENT);
	entry->claimed = true;
	return entry->fd;
}

void vault_remove(uint32_t tag)
{
	struct entry *entry = find(tag);

	if (!entry)
		return;
	*entry = contents.entries[--contents.count];
	tell_depot(tag, -1);
}

void vault_close_unclaimed(void)
{
	for (uint32_t i = contents.count; i--;) {
		if (!contents.entries[i].claimed) {
			fd_close(contents.entries[i].fd);
			vault_remove(contents.entries[i].tag);
		}
	}
	vault_store();
}

static int send_batch(uint32_t first)
{
	uint32_t count = MIN(contents.count - first, BATCH);
	struct batch batch = { first, contents.count };
	union batch_control control = { .header = { CMSG_LEN(count * sizeof(int)), SOL_SOCKET,
						    SCM_RIGHTS } };
	int *fds = (int *)CMSG_DATA(&control.header);

	for (uint32_t i = 0; i < count; i++) {
		batch.tags[i] = contents.entries[first + i].tag;
		fds[i] = contents.entries[first + i].fd;
	}
	if (sys_sendmsg(vault,
			&(struct msghdr){ NULL, 0, &(struct iovec){ &batch, sizeof(batch) }, 1,
					  &control, control.header.cmsg_len },
			0) < 0)
		return errno;
	queued++;
	return 0;
}

int vault_store(void)
{
	uint32_t old = queued;

	if (depot >= 0)
		return 0;
	for (uint32_t first = 0; first < contents.count; first += BATCH) {
		int err = send_batch(first);

		if (err)
			return err;
	}
	for (; old; old--, queued--)
		recv(vault, NULL, 0, 0);
	return 0;
}

int vault_add(uint32_t tag, int fd)
{
	if (!append(&contents, (struct entry){ .tag = tag, .fd = fd, .claimed = true }))
		return ENOMEM;
	tell_depot(tag, fd);

	int err = vault_store();

	if (err)
		vault_remove(tag);
	return err == ETOOMANYREFS ? EMFILE : err;
}

bool vault_is_kept_by(uint32_t client)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = client, .l_len = 1 };

	return !fcntl(vault, F_GETLK, &lock) && lock.l_type != F_UNLCK;
}
