/* The system calls on another process's memory, and the wait for one that a peer has begun. */
#include "link/shm/remote.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "base/sandbox.h"
#include "base/sys.h"

/* From 1 to 16 TiB, where Linux puts nothing by itself. */
#define CANARY_BASE (1ULL << 40)
#define CANARY_RANGE (15ULL << 40)
#define CANARY_SIZE SHARED_UNIT

#define CANCEL_SPIN (300 * MICROSECOND)
#define SPARE_RANGE (1ULL << 36)
#define CANCEL_NAP (50 * MICROSECOND)
/* For a caller that never leaves the kernel, as when a page fault waits for a dead file server. */
#define CANCEL_LIMIT (5 * SECOND)

/* A cancellation asks /proc about the peer, so that must count processes as we do. */
static bool proc_is_ours(void)
{
	char self[16] = "";

	return syscall(SYS_readlinkat, -1, "/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

/* Valgrind would take what a peer has written for uninitialised. */
static bool under_valgrind(void)
{
	return strstr(getenv("LD_PRELOAD") ?: "", "vgpreload_core");
}

static long map_at(uint64_t hint, uint64_t size, int rights)
{
	return syscall(SYS_mmap, hint, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
}

static uint64_t random_offset(uint64_t range)
{
	return sys_random() % range / CANARY_SIZE * CANARY_SIZE;
}

/* Returns its address, or -1. The kernel's own choice would be the same in related processes. */
static long map_canary(void)
{
	long hint = (long)(CANARY_BASE + random_offset(CANARY_RANGE));
	long at = map_at(hint, CANARY_SIZE, PROT_READ | PROT_WRITE);

	if (at == hint || at == -1)
		return at;
	sys_unmap((void *)at, CANARY_SIZE);
	/* A sanitizer has taken that range, so the kernel is asked for a smaller one that is free.
	 */
	at = map_at(0, SPARE_RANGE, PROT_NONE);
	if (at == -1)
		return at;
	sys_unmap((void *)at, SPARE_RANGE);
	return map_at(at + random_offset(SPARE_RANGE / 2), CANARY_SIZE, PROT_READ | PROT_WRITE);
}

void remote_open(struct remote_memory *own)
{

	*own = (struct remote_memory){ 0 };
	if (!proc_is_ours() || under_valgrind())
		return;

	long canary = map_canary();

	if (canary == -1)
		return;
	sandbox_init();
	syscall(SYS_madvise, canary, CANARY_SIZE, MADV_DONTFORK);
	*own = (struct remote_memory){ getpid(), (uint64_t)canary, sys_random() };
	*(uint64_t *)canary = own->cookie;
}

void remote_close(const struct remote_memory *own)
{
	/* A forked child has no canary, and may have something else there. */
	if (own->canary && own->pid == getpid())
		sys_unmap((void *)(uintptr_t)own->canary, CANARY_SIZE);
}

void remote_aim(struct remote_call *call, const struct remote_memory *owner, uint64_t address,
		uint32_t length)
{
	call->parts[0] = (struct iovec){ (void *)(uintptr_t)owner->canary, sizeof(owner->cookie) };
	call->parts[1].iov_base = (void *)(uintptr_t)address;
	store_relaxed(&call->parts[1].iov_len, length);
}

uint64_t remote_caller(uint32_t low_half)
{
	return (uint64_t)(own_thread_id ?: learn_thread_id()) << 32 | low_half;
}

/* A write stores the cookie again, and a read must find it. */
static bool copy(long number, const struct remote_memory *peer, struct remote_call *call,
		 void *ours, uint32_t length)
{
	uint64_t cookie = number == SYS_process_vm_writev ? peer->cookie : ~peer->cookie;
	struct iovec parts[] = { { &cookie, sizeof(cookie) }, { ours, length } };
	int saved_errno = errno;
	bool whole = sandbox_allows_remote_copies() &&
		     syscall(number, peer->pid, parts, 2, call->parts, 2, 0L) ==
			     (long)(sizeof(cookie) + length);

	errno = saved_errno;
	return whole && cookie == peer->cookie;
}

bool remote_read(const struct remote_memory *peer, struct remote_call *call, void *to,
		 uint32_t length)
{
	return copy(SYS_process_vm_readv, peer, call, to, length);
}

bool remote_write(const struct remote_memory *peer, struct remote_call *call, const void *from,
		  uint32_t length)
{
	return copy(SYS_process_vm_writev, peer, call, (void *)from, length);
}

bool remote_probe(const struct remote_memory *peer)
{
	struct remote_call call;

	remote_aim(&call, peer, 0, 0);
	return peer->canary && remote_read(peer, &call, NULL, 0);
}

/* In those calls a thread runs or waits for a page. In any other state, it is not in one. */
static bool may_be_copying(int32_t pid, uint32_t thread)
{
	char path[64], stat[128];

	snprintf(path, sizeof(path), "/proc/%d/task/%u/stat", pid, thread);
	if (sys_read_file(path, stat, sizeof(stat)) < 0)
		return errno != ENOENT && errno != ESRCH;

	/* The state follows the thread's name, which is in brackets. */
	const char *name_end = strrchr(stat, ')');

	return !name_end || !strncmp(name_end, ") R", 3) || !strncmp(name_end, ") D", 3);
}

void remote_cancel(struct remote_call *call, const struct remote_memory *peer)
{
	store_fenced(&call->parts[1].iov_len, 0);

	uint64_t caller = __atomic_load_n(&call->caller, __ATOMIC_SEQ_CST);
	uint32_t thread = (uint32_t)(caller >> 32);
	int saved_errno = errno;

	for (nanos began = sys_now(); thread && load_acquire(&call->caller) == caller;) {
		nanos waited = sys_now() - began;

		if (waited < CANCEL_SPIN)
			cpu_relax();
		else if (waited < CANCEL_LIMIT && may_be_copying(peer->pid, thread))
			sys_sleep(CANCEL_NAP);
		else
			break;
	}
	errno = saved_errno;
}
