/* The socket that a progress thread sleeps on, and the datagram that wakes it. */
#include "link/shm/wake.h"

#include <endian.h>
#include <errno.h>
#include <linux/filter.h>
#include <string.h>
#include <sys/un.h>

#include "base/sys.h"

/* A stopped peer's unread datagrams count against the sender's buffer. */
#define SEND_BUFFER (4 << 20)

static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
	static const char stem[] = "\0urnic-wake/";
	char *at = mempcpy(address->sun_path, stem, sizeof(stem) - 1);

	address->sun_family = AF_UNIX;
	for (int shift = 0; shift < 64; shift += 4)
		*at++ = "0123456789abcdef"[name >> shift & 15];
	return (socklen_t)(at - (char *)address);
}

int waker_open(struct waker *waker)
{
	struct sockaddr_un address;

	waker->name = sys_random();
	waker->request_key = (uint32_t)sys_random();
	if (!fd_keep(&waker->fd, socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)))
		return errno;
	sys_set_option(waker->fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER);
	if (!bind(waker->fd, (const void *)&address, address_of(waker->name, &address)))
		return 0;
	fd_drop(&waker->fd);
	return errno;
}

void waker_set_key(struct waker *waker, uint32_t key)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, be32toh(key), 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, be32toh(waker->request_key), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, sizeof(key)),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog filter = { ARRAY_SIZE(code), code };

	store_relaxed(&waker->key, key);
	setsockopt(waker->fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

bool waker_request(const struct waker *waker, uint64_t name, uint32_t key)
{
	struct sockaddr_un address;
	int saved_errno = errno;
	bool sent = syscall(SYS_sendto, waker->fd, &key, sizeof(key), MSG_NOSIGNAL, &address,
			    address_of(name, &address)) >= 0 ||
		    errno == EAGAIN;

	errno = saved_errno;
	return sent;
}

NOINLINE void waker_wake(const struct waker *waker, uint64_t name)
{
	waker_request(waker, name, load_relaxed(&waker->key));
}

bool waker_take(const struct waker *waker)
{
	uint32_t key;

	return sys_read(waker->fd, &key, sizeof(key)) == sizeof(key) && key == waker->request_key;
}
