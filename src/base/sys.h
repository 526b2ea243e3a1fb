/*
 * Raw system calls. The libc wrappers will not do inside another program: they are cancellation
 * points, our own shim hooks some, and UCX and libfabric call verbs from their hooks on others.
 */
#pragma once

#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/base.h"
#include "base/fd.h"
#include "base/pages.h"

static inline nanos sys_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (nanos)now.tv_sec * SECOND + (nanos)now.tv_nsec;
}

static inline nanos sys_now(void)
{
	return sys_clock(CLOCK_MONOTONIC);
}

static inline ssize_t sys_read(int fd, void *buffer, size_t size)
{
	return syscall(SYS_read, fd, buffer, size);
}

static inline ssize_t sys_write(int fd, const void *buffer, size_t size)
{
	return syscall(SYS_write, fd, buffer, size);
}

static inline ssize_t sys_sendmsg(int fd, const struct msghdr *message, int flags)
{
	return syscall(SYS_sendmsg, fd, message, flags | MSG_NOSIGNAL);
}

static inline ssize_t sys_recvmsg(int fd, struct msghdr *message, int flags)
{
	return syscall(SYS_recvmsg, fd, message, flags);
}

static inline int sys_set_option(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value));
}

/* Adds one to an eventfd. */
static inline void sys_signal(int fd)
{
	uint64_t one = 1;

	sys_write(fd, &one, sizeof(one));
}

int sys_open(const char *path, int flags);
/* Reads a small file as a string. Returns its length, or -1. */
ssize_t sys_read_file(const char *path, char *text, size_t size);
/* Tells a socket from a later one with the same descriptor. 0 for anything else. */
uint64_t sys_socket_inode(int fd);
/* Waits for poll events on one descriptor. Returns those that came: 0 at a timeout or a signal. */
int sys_wait(int fd, short events, nanos timeout);
void sys_sleep(nanos duration);
/* Spins while the word has this value, for at most `limit`. */
void sys_spin_while(const uint64_t *word, uint64_t value, nanos limit);

/* Makes a memfd that nobody can shrink, so that no mapping of it can fault. */
int sys_sealed_memfd(const char *name, size_t size);

/* Unpredictable bits. */
uint64_t sys_random(void);
