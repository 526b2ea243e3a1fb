/* The umadN device files: turns their writes and ioctls into requests to the agent. */
#include "devfs/umad.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/sys.h"
#include "client/plugs.h"
#include "client/session.h"
#include "devfs/ids.h"
#include "devfs/notices.h"
#include "host/interfaces.h"
#include "host/neighbours.h"
#include "host/routes.h"
#include "memory/guard.h"
#include "wire/bytes.h"
#include "wire/management.h"

#include <rdma/ib_user_mad.h>

#define PATH_STEM "/dev/infiniband/umad"
#define ISSM_STEM "/dev/infiniband/issm"
#define ISSM_RETRY_PERIOD (20 * MILLISECOND)
#define MAX_OUI 0xffffff

/* An entry is taken by swapping its inode in, and is read by the thread that uses the descriptor.
 */
static struct umad_file {
	uint64_t inode; /* of the program's end, and also the agent's name for it; 0 if free */
	int fd;
	/* We keep the agent's end open too, or its death would make readers spin on end of file. */
	int agent_end;
	uint32_t life; /* of its device: see client/plugs.h */
	uint8_t device;
	bool is_open; /* under the lock of the ids */
	bool is_issm;
	bool removed;	/* with that */
	bool with_pkey; /* its headers have the longer form */
	bool used;	/* an agent was registered, which settles that */
} files[MAX_UMADS];

static uint32_t files_used; /* no entry past this was ever taken */

static struct umad_file *find_file(int fd)
{
	for (uint32_t i = 0; i < load_acquire(&files_used); i++)
		if (load_relaxed(&files[i].fd) == fd && load_relaxed(&files[i].inode) &&
		    load_relaxed(&files[i].inode) == sys_socket_inode(fd))
			return &files[i];
	return NULL;
}

bool umad_owns(int fd)
{
	return find_file(fd);
}

/* Both names have the same length. */
static bool is_issm(const char *path)
{
	return !strncmp(path, ISSM_STEM, sizeof(ISSM_STEM) - 1);
}

static int device_at(const char *path)
{
	const char *number = path + sizeof(PATH_STEM) - 1;

	if ((strncmp(path, PATH_STEM, sizeof(PATH_STEM) - 1) != 0 && !is_issm(path)) ||
	    !settings_get() || (is_issm(path) && !in_subnet()))
		return -1;
	return *number >= '0' && *number < '0' + settings_get()->devices && !number[1]
		       ? *number - '0'
		       : -1;
}

bool umad_is_at(const char *path)
{
	return device_at(path) >= 0;
}

static struct umad_file *take_entry(uint64_t inode)
{
	for (uint32_t i = 0; i < MAX_UMADS; i++) {
		uint64_t free = 0;

		if (!__atomic_compare_exchange_n(&files[i].inode, &free, inode, false,
						 __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
			continue;
		atomic_raise(&files_used, i + 1);
		return &files[i];
	}
	return null_with(refuse(EMFILE, "umad: open refused: the process has %d open", MAX_UMADS));
}

static int call(const struct umad_file *file, enum mad_what what, struct message *message,
		const struct fd_list *fds)
{
	message->type = MESSAGE_MAD;
	message->mad.what = what;
	message->mad.file = file->inode;

	int err = reentered() ? EDEADLK : notices_ensure();

	if (!err)
		err = session_call_with(message, fds, NULL);
	return err == ECONNRESET ? ENODEV : err;
}

/*
 * Linux wakes those who poll the file of a removed device, and fails their reads. A socket that is
 * not connected does the same, so one takes the file's place. We keep the old one, shut down, for
 * the epoll sets that hold it.
 */
static void remove_file(struct umad_file *file)
{
	int flags = fcntl(file->fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
	int old = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
	int dead = fd_private(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));

	file->removed = true;
	if (old >= 0 && dead >= 0 && syscall(SYS_dup3, dead, file->fd, flags) >= 0)
		store_release(&file->inode, sys_socket_inode(dead));
	shutdown(old >= 0 ? old : file->fd, SHUT_RDWR);
	fd_close(dead);
	fd_drop(&file->agent_end);
	fd_keep(&file->agent_end, old);
}

static void remove_unplugged(void)
{
	ids_lock();
	for (struct umad_file *file = files; file < files + load_acquire(&files_used); file++)
		if (file->is_open && !file->removed && find_file(file->fd) == file &&
		    !plugs_has_kept(file->device, file->life))
			remove_file(file);
	ids_unlock();
}

static int open_file(int device, bool for_manager, int flags)
{
	struct message message = { 0 };
	int ends[2], err;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (flags & O_NONBLOCK), 0, ends))
		return -1;
	guard_install();
	port_info_get(&message.mad.info, false);
	message.mad.route.device = (uint8_t)device;

	plugs_listen(PLUGS_FOR_UMADS, remove_unplugged);
	plugs_refresh();

	uint32_t life = plugs_life((uint32_t)device);
	struct umad_file *file = take_entry(sys_socket_inode(ends[0]));

	err = file ? call(file, for_manager ? MAD_OPEN_ISSM : MAD_OPEN, &message,
			  &(struct fd_list){ 1, { ends[1] } })
		   : EMFILE;
	if (err) {
		if (file)
			store_release(&file->inode, 0);
		fd_close(ends[0]);
		fd_close(ends[1]);
		return minus_one_with(err);
	}
	ids_lock();
	fd_keep(&file->agent_end, ends[1]);
	file->device = (uint8_t)device;
	file->life = life;
	file->is_issm = for_manager;
	file->with_pkey = file->used = file->removed = false;
	file->is_open = true;
	fd_lend(&file->fd, ends[0]);
	ids_unlock();
	/* The device may have left meanwhile. */
	remove_unplugged();
	return ends[0];
}

int umad_open(const char *path, int flags)
{
	int err = notices_get(), fd = -1;

	/* A port has one subnet manager at a time, and the next waits for its turn. */
	while (!err && (fd = open_file(device_at(path), is_issm(path), flags)) < 0 &&
	       errno == EAGAIN && is_issm(path) && !(flags & O_NONBLOCK))
		sys_sleep(ISSM_RETRY_PERIOD);
	if (fd >= 0)
		return fd;
	if (!err) {
		err = errno;
		notices_put();
	}
	if (err == EPERM)
		explain("umad: %s refused: a virtual function cannot manage the subnet", path);
	return minus_one_with(err);
}

void umad_release(int fd)
{
	if (!load_acquire(&files_used) || reentered())
		return;
	ids_lock();

	struct umad_file *file = find_file(fd);

	if (file) {
		file->is_open = false;
		fd_note_closed(fd);
		fd_drop(&file->agent_end);
		store_release(&file->inode, 0);
	}
	ids_unlock();
	if (file)
		notices_put();
}

static int find_route(const struct umad_file *file, const struct ib_user_mad_hdr *header,
		      struct route *route)
{
	struct port_info info;

	port_info_get(&info, false);
	port_info_select(&info, file->device);
	*route = (struct route){ .dgid = gid_from_bytes(header->gid),
				 .flow_label = be32toh(header->flow_label),
				 .traffic_class = header->traffic_class,
				 .hop_limit = header->hop_limit,
				 .sl = header->sl,
				 .flags = header->grh_present ? 0 : ROUTE_NO_GRH,
				 .dlid = be16toh(header->lid) };
	if (!info.infiniband && !header->grh_present)
		return refuse(EINVAL, "umad: send refused: RoCE needs a GRH");
	if (header->pkey_index >= (in_subnet() ? MAX_PKEYS : 1))
		return refuse(EINVAL, "umad: send refused: the P_Key table has no index %u",
			      header->pkey_index);
	if (in_subnet()) {
		route->slid = header->path_bits;
		route->pkey = load_relaxed(&subnet_pkeys(file->device)[header->pkey_index]);
	}
	return route_resolve(&info, header->grh_present ? header->gid_index : 0, route)
		       ?: route_await_neighbour(route);
}

/* The socket to the agent has room only for one datagram. */
static int send_long(const struct umad_file *file, struct message *message, const char *whole)
{
	int fd = fd_private(memfd_create("urnic-mad", MFD_CLOEXEC));
	ssize_t written = fd < 0 ? -1 : sys_write(fd, whole, message->mad.size);
	int err = written == message->mad.size
			  ? call(file, MAD_SEND, message, &(struct fd_list){ 1, { fd } })
		  : written < 0 ? errno
				: EFAULT;

	fd_close(fd);
	return err;
}

static int send_datagram(const struct umad_file *file, const char *buffer, size_t size)
{
	size_t header_size = file->with_pkey ? sizeof(struct ib_user_mad_hdr)
					     : sizeof(struct ib_user_mad_hdr_old);
	struct ib_user_mad_hdr header = { 0 };
	struct message message = { 0 };
	struct message_mad *send = &message.mad;

	if (size < header_size + MAD_HEADER_SIZE)
		return refuse(EINVAL, "umad: send refused: %zu bytes hold no datagram", size);
	if (size > header_size + MAX_MAD_MESSAGE)
		return refuse(ENOMEM, "umad: send refused: a message has at most %d bytes",
			      MAX_MAD_MESSAGE);
	send->size = (uint32_t)(size - header_size);
	if (!guard_copy(&header, buffer, header_size, COPY_PLAIN) ||
	    !guard_copy(send->bytes, buffer + header_size, MIN(send->size, MAD_SIZE), COPY_PLAIN))
		return EFAULT;
	send->agent = header.id;
	send->timeout_ms = header.timeout_ms;
	send->retries = header.retries;
	send->qpn = be32toh(header.qpn);
	send->qkey = be32toh(header.qkey);

	int err = find_route(file, &header, &send->route);

	if (err)
		return err;
	return send->size > MAD_SIZE ? send_long(file, &message, buffer + header_size)
				     : call(file, MAD_SEND, &message, NULL);
}

ssize_t umad_write(int fd, const void *buffer, size_t size)
{
	const struct umad_file *file = find_file(fd);
	int err = file ? send_datagram(file, buffer, size) : EBADF;

	if (!err)
		return (ssize_t)size;
	explain("umad: send failed: %s",
		err == EINVAL
			? "its agent, its address or its transaction id is wrong, or it is too long without RMPP"
			: strerrordesc_np(err));
	return minus_one_with(err);
}

/* As on Linux, a message that does not fit stays, and its start says how long it is. */
static ssize_t take_message(const struct umad_file *file, int fd, char *buffer, size_t size)
{
	size_t header_size = file->with_pkey ? sizeof(struct ib_user_mad_hdr)
					     : sizeof(struct ib_user_mad_hdr_old);
	struct {
		struct ib_user_mad_hdr header;
		uint8_t rest[MAD_SIZE];
	} start;
	uint64_t control[CMSG_SPACE(sizeof(int)) / sizeof(uint64_t)];
	struct msghdr message = { .msg_iov = &(struct iovec){ &start, sizeof(start) },
				  .msg_iovlen = 1 };
	ssize_t length = sys_recvmsg(fd, &message, MSG_PEEK | MSG_DONTWAIT);

	if (length < (ssize_t)header_size)
		return length;
	if (size < (size_t)length)
		return minus_one_with(EINVAL);
	if (!guard_copy(buffer, &start, (size_t)length, COPY_PLAIN))
		return minus_one_with(EFAULT);
	if (size < start.header.length)
		return minus_one_with(ENOSPC);
	message.msg_control = control;
	message.msg_controllen = sizeof(control);
	if (sys_recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
		return -1;
	if (start.header.length == length)
		return length;
	if (!CMSG_FIRSTHDR(&message))
		return minus_one_with(EMFILE);

	int whole = *(int *)CMSG_DATA(CMSG_FIRSTHDR(&message));
	size_t rest = start.header.length - header_size;
	bool ok = syscall(SYS_pread64, whole, buffer + header_size, rest, 0L) == (ssize_t)rest;

	fd_close(whole);
	return ok ? (ssize_t)start.header.length : minus_one_with(EFAULT);
}

ssize_t umad_read(int fd, void *buffer, size_t size)
{
	const struct umad_file *file = find_file(fd);
	ssize_t result = -1;

	if (!file || file->is_issm || reentered())
		return minus_one_with(file ? EINVAL : EBADF);
	/* libc's call waits as read() would: it can be interrupted, and its thread cancelled. */
	while (recv(fd, &(char){ 0 }, 1, MSG_PEEK) >= 0) {
		ids_lock();
		result = take_message(file, fd, buffer, size);

		int err = errno;

		ids_unlock();
		errno = err;
		if (result >= 0 || err != EAGAIN)
			break;
	}
	return result;
}

static int read_registration(unsigned long request, void *argument, struct mad_interest *interest)
{
	struct ib_user_mad_reg_req old;
	struct ib_user_mad_reg_req2 new;

	if (request == IB_USER_MAD_REGISTER_AGENT) {
		if (!guard_copy(&old, argument, sizeof(old), COPY_PLAIN))
			return EFAULT;
		*interest = (struct mad_interest){ .oui = get24(old.oui),
						   .qpn = old.qpn,
						   .class = old.mgmt_class,
						   .version = old.mgmt_class_version,
						   .rmpp = old.rmpp_version };
		memcpy(interest->methods, old.method_mask, sizeof(interest->methods));
		return 0;
	}
	if (!guard_copy(&new, argument, sizeof(new), COPY_PLAIN))
		return EFAULT;
	*interest =
		(struct mad_interest){ { new.method_mask[0], new.method_mask[1] },
				       new.oui,
				       new.qpn,
				       new.mgmt_class,
				       new.mgmt_class_version,
				       new.flags &IB_USER_MAD_USER_RMPP ? 0 : new.rmpp_version };
	if (new.flags & ~IB_USER_MAD_REG_FLAGS_CAP || new.oui > MAX_OUI)
		return refuse(EINVAL,
			      "umad: registration refused: its flags or its OUI are invalid");
	return 0;
}

static int register_agent(struct umad_file *file, unsigned long request, void *argument)
{
	struct message message = { .mad.with_pkey = file->with_pkey ||
						    (!file->used &&
						     request == IB_USER_MAD_REGISTER_AGENT2) };
	int err = read_registration(request, argument, &message.mad.interest)
			  ?: call(file, MAD_REGISTER, &message, NULL);

	if (err)
		return refuse(
			err, "umad: registration for class %#x on QP%u refused: %s",
			message.mad.interest.class, message.mad.interest.qpn,
			err == EINVAL
				? "the port has no such QP or class, or a method has a server already"
				: strerrordesc_np(err));
	file->with_pkey = message.mad.with_pkey;
	file->used = true;
	return guard_copy(argument, &message.mad.agent, sizeof(message.mad.agent), COPY_PLAIN)
		       ? 0
		       : EFAULT;
}

static int control(struct umad_file *file, unsigned long request, void *argument)
{
	struct message message = { 0 };

	switch (request) {
	case IB_USER_MAD_REGISTER_AGENT:
	case IB_USER_MAD_REGISTER_AGENT2:
		return register_agent(file, request, argument);
	case IB_USER_MAD_UNREGISTER_AGENT:
		if (!guard_copy(&message.mad.agent, argument, sizeof(message.mad.agent),
				COPY_PLAIN))
			return EFAULT;
		return call(file, MAD_UNREGISTER, &message, NULL);
	case IB_USER_MAD_ENABLE_PKEY:
		if (file->used)
			return refuse(EINVAL,
				      "umad: the header cannot change after a registration");
		file->with_pkey = true;
		return 0;
	default:
		return ENOTTY;
	}
}

int umad_ioctl(int fd, unsigned long request, void *argument)
{
	struct umad_file *file = find_file(fd);
	int err = file ? control(file, request, argument) : EBADF;

	return err ? minus_one_with(err) : 0;
}
