/* Opens and closes XRC domains, through the agent. */
#include "objects/xrc.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "device/xrc.h"

/*
 * An O_PATH descriptor can be had of any file, however the program opened it, and closing one
 * leaves the program's locks alone. Without /proc, a mapping does for a file that can be read.
 */
static int hold_file(struct xrcd *xrcd, int fd)
{
	struct context *context = xrcd->object.context;
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	lock_take(&context->lock, RANK_OBJECTS);
	bool held = fd_keep(&xrcd->path_fd, sys_open(path, O_PATH)) ||
		    fd_keep(&xrcd->path_fd,
			    (int)syscall(SYS_open_tree, fd, "", AT_EMPTY_PATH | O_CLOEXEC));
	int err = errno;
	lock_release(&context->lock, RANK_OBJECTS);
	if (held)
		return 0;

	long page = syscall(SYS_mmap, NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);

	if (page == -1)
		return refuse(err, "open_xrcd failed: cannot hold its file: %s",
			      strerrordesc_np(err));
	xrcd->mapping = (void *)page;
	return 0;
}

static int stop(struct object *object)
{
	struct xrcd *xrcd = container_of(object, struct xrcd, object);

	if (xrcd->domain)
		lane_close_domain(xrcd->lane, xrcd->domain);
	if (xrcd->lane)
		card_leave(xrcd->lane);
	lock_take(&object->context->lock, RANK_OBJECTS);
	fd_drop(&xrcd->path_fd);
	lock_release(&object->context->lock, RANK_OBJECTS);
	sys_unmap(xrcd->mapping, 1);
	return 0;
}

static int open_domain(struct xrcd *xrcd, struct message_xrc *request)
{
	xrcd->lane = card_join(NULL, xrcd->object.context->listener.device, xrc_lanes());
	if (!xrcd->lane)
		return errno;

	int err = lane_open_domain(xrcd->lane, request);

	if (err == EAGAIN)
		return refuse(
			err,
			"open_xrcd refused: the file has no domain, and the flags lack O_CREAT");
	if (err == EINVAL)
		return refuse(
			err, "open_xrcd refused: the file has a domain, and the flags have O_EXCL");
	if (err)
		return refuse(err, "open_xrcd failed: %s", strerrordesc_np(err));
	xrcd->domain = request->domain;
	return 0;
}

struct xrcd *xrcd_open(struct builder builder, int fd, int flags)
{
	struct stat file = { .st_ino = 0 };

	if (fd != -1 && syscall(SYS_fstat, fd, &file))
		return refuse_null(EBADF, "open_xrcd refused: descriptor %d is not open", fd);

	struct message_xrc request = { .open_flags = fd == -1 ? O_CREAT : (uint32_t)flags,
				       .file_system = file.st_dev,
				       .inode = file.st_ino };
	struct xrcd *xrcd = object_new(builder, OBJECT_XRCD, sizeof(*xrcd));

	if (!xrcd)
		return NULL;
	xrcd->object.stop = stop;
	xrcd->path_fd = -1;

	int err = fd == -1 ? 0 : hold_file(xrcd, fd);

	return object_finish(&xrcd->object, err ?: open_domain(xrcd, &request));
}

int xrcd_check(const char *verb, const struct context *context, const struct xrcd *xrcd)
{
	if (check_xrc(verb))
		return EOPNOTSUPP;
	if (!belongs_to(xrcd, context))
		return refuse(EINVAL, "%s refused: it needs an XRC domain of its context", verb);
	if (lane_is_dead(xrcd->lane))
		return refuse(
			EIO,
			"%s refused: the device has failed, or the XRC domain is the parent process's",
			verb);
	return 0;
}
