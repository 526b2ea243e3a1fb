#include "client/files.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/lock.h"
#include "base/sys.h"
#include "client/session.h"
#include "host/interfaces.h"

#define ROOT_SIZE 128
/* How long the tree's addresses and port state may be out of date. */
#define FRESH_FOR (100 * MILLISECOND)

static struct {
	struct lock lock;
	char root[ROOT_SIZE];
	int fd; /* kept open only if the root must be reached through it */
	uint32_t session;
	nanos built_at;
} tree = { .fd = -1 };

/* The agent's path for the root means nothing in another mount namespace; its descriptor does. */
static bool name_root(int fd, char root[ROOT_SIZE])
{
	char link[32];
	struct stat by_name, by_fd;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	ssize_t length = readlink(link, root, ROOT_SIZE - 1);
	root[MAX(length, 0)] = '\0';
	if (!stat(root, &by_name) && !fstat(fd, &by_fd) && by_name.st_ino == by_fd.st_ino &&
	    by_name.st_dev == by_fd.st_dev)
		return true;
	snprintf(root, ROOT_SIZE, "%s", link);
	return false;
}

static void lock_tree(void)
{
	lock_take(&tree.lock);
}

static void unlock_tree(void)
{
	lock_release(&tree.lock);
}

static int ask_for_tree(void)
{
	struct message message = { .type = MESSAGE_SYSFS };
	struct fd_list fds = { 0 };
	char root[ROOT_SIZE];
	int err = session_begin();

	if (err)
		return err;
	view_get(&message.view, true);
	err = session_call(&message, &fds);
	if (err || !fds.count)
		return err ?: EPROTO;

	bool named = name_root(fds.fds[0], root);

	lock_take(&tree.lock);
	if (tree.session == session_number())
		fd_close(tree.fd);
	tree.fd = named ? -1 : fds.fds[0];
	memcpy(tree.root, root, ROOT_SIZE);
	tree.session = session_number();
	tree.built_at = sys_now();
	lock_release(&tree.lock);
	if (named)
		fd_list_close(&fds);
	return 0;
}

static bool is_fresh(const char *path)
{
	lock_take(&tree.lock);
	bool fresh = tree.session && tree.session == session_number() &&
		     sys_now() - tree.built_at < FRESH_FOR;
	lock_release(&tree.lock);
	return fresh && !strstr(path, "counters") && !strstr(path, "state");
}

const char *files_locate(const char *path, char buffer[FILES_PATH_SIZE])
{
	static const struct fork_hooks hooks = { lock_tree, unlock_tree, unlock_tree };
	int saved_errno = errno;

	session_on_fork(FORK_FILES, &hooks);
	int err = is_fresh(path) ? 0 : ask_for_tree();

	errno = saved_errno;
	if (err)
		return path;

	lock_take(&tree.lock);
	int length = snprintf(buffer, FILES_PATH_SIZE, "%s%s", tree.root, path);
	lock_release(&tree.lock);
	return length < FILES_PATH_SIZE ? buffer : path;
}

void files_disguise(char *path)
{
	lock_take(&tree.lock);
	size_t length = strlen(tree.root);
	if (length && !strncmp(path, tree.root, length) && path[length] == '/')
		memmove(path, path + length, strlen(path + length) + 1);
	lock_release(&tree.lock);
}

struct message_port files_read_port(uint32_t device)
{
	struct message message = { .type = MESSAGE_COUNTERS, .port.device = device };

	return session_call(&message, NULL) ? (struct message_port){ 0 } : message.port;
}
