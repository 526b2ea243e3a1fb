/* Asks the agent for the sysfs tree, and remembers where it is. */
#include "client/files.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/lock.h"
#include "base/sys.h"
#include "client/fork.h"
#include "client/plugs.h"
#include "client/session.h"
#include "host/interfaces.h"
#include "host/sysfs.h"

/* How long the tree's addresses and port state may be out of date. */
#define FRESH_FOR (100 * MILLISECOND)

static struct {
	struct lock lock;
	char root[FILES_ROOT_SIZE];
	int fd;		     /* kept open only if the root must be reached through it */
	dev_t device;	     /* also read without the lock */
	uint32_t connection; /* to the agent that built it */
	nanos built_at;
	uint8_t absent; /* the devices that it lacks */
} tree = { .fd = -1 };

static void name_descriptor(int fd, char path[FILES_ROOT_SIZE])
{
	snprintf(path, FILES_ROOT_SIZE, "/proc/thread-self/fd/%d", fd);
}

/* Returns false if the agent's path for the root means nothing here, in another mount namespace. */
static bool name_root(int fd, char root[FILES_ROOT_SIZE])
{
	char link[FILES_ROOT_SIZE];
	struct stat by_name, by_fd;

	name_descriptor(fd, link);
	ssize_t length = readlink(link, root, FILES_ROOT_SIZE - 1);
	root[MAX(length, 0)] = '\0';
	return !stat(root, &by_name) && !fstat(fd, &by_fd) && by_name.st_ino == by_fd.st_ino &&
	       by_name.st_dev == by_fd.st_dev;
}

static void lock_tree(void)
{
	lock_take(&tree.lock, RANK_FILES);
}

static void unlock_tree(void)
{
	lock_release(&tree.lock, RANK_FILES);
}

static int ask_for_tree(void)
{
	struct message message = { .type = MESSAGE_SYSFS };
	struct fd_list fds = { 0 };
	char root[FILES_ROOT_SIZE];
	int err = session_begin();

	if (err)
		return err;
	port_info_get_current(&message.info, files_read_port(0).interface_changes);

	uint8_t absent = message.info.absent = plugs_absent();

	err = session_call(&message, &fds);
	if (err || !fds.count)
		return err ?: EPROTO;

	int fd = fds.fds[0];
	bool named = name_root(fd, root);
	struct stat status;

	if (!fstat(fd, &status))
		store_relaxed(&tree.device, status.st_dev);
	lock_take(&tree.lock, RANK_FILES);
	fd_drop(&tree.fd);
	if (named) {
		fd_close(fd);
	} else {
		fd_keep(&tree.fd, fd);
		name_descriptor(tree.fd, root);
	}
	memcpy(tree.root, root, FILES_ROOT_SIZE);
	tree.connection = session_connection();
	tree.built_at = sys_now();
	tree.absent = absent;
	lock_release(&tree.lock, RANK_FILES);
	return 0;
}

static bool is_fresh(void)
{
	lock_take(&tree.lock, RANK_FILES);
	bool fresh = tree.connection && tree.connection == session_connection() &&
		     tree.absent == plugs_absent() && sys_now() - tree.built_at < FRESH_FOR;
	lock_release(&tree.lock, RANK_FILES);
	return fresh;
}

bool files_root(char root[FILES_ROOT_SIZE], bool up_to_date)
{
	static const struct fork_hooks hooks = { lock_tree, unlock_tree };

	if (reentered_at(RANK_FILES))
		return false;
	on_fork(FORK_FILES, &hooks);
	if ((up_to_date || !is_fresh()) && ask_for_tree())
		return false;
	lock_take(&tree.lock, RANK_FILES);
	memcpy(root, tree.root, FILES_ROOT_SIZE);
	lock_release(&tree.lock, RANK_FILES);
	return true;
}

void files_forget(void)
{
	lock_tree();
	fd_drop(&tree.fd);
	tree.connection = 0;
	unlock_tree();
}

dev_t files_device(void)
{
	return load_relaxed(&tree.device);
}

/* The agent names a root DIRECTORY/urnic-SOMETHING/DIGITS. */
bool files_disguise(char *path)
{
	for (char *home = strstr(path, "/urnic-"); home; home = strstr(home + 1, "/urnic-")) {
		char *number = strchr(home + 1, '/');
		char *shown = number ? number + 1 + strspn(number + 1, "0123456789") : NULL;

		if (shown && sysfs_covers(shown)) {
			memmove(path, shown, strlen(shown) + 1);
			return true;
		}
	}
	return false;
}

struct message_port files_read_port(uint32_t device)
{
	struct message message = { .type = MESSAGE_COUNTERS, .port.device = device };

	if (session_call(&message, NULL))
		return (struct message_port){ 0 };
	plugs_follow(&message.port);
	return message.port;
}
