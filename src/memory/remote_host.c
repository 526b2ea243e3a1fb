/* Linux's side of copies between processes: random mappings, the calls, and robust mutexes. */
#include "memory/remote_host.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>

#include "base/sandbox.h"
#include "base/sys.h"

/* From 64 to 80 TiB, where neither Linux nor AddressSanitizer puts anything by itself. */
#define RANDOM_BASE (64ULL << 40)
#define RANDOM_RANGE (15ULL << 40)
#define MAX_SPARE_RANGE (1ULL << 36)
#define MIN_SPARE_RANGE (1ULL << 30)

int32_t remote_host_pid(void)
{
	return getpid();
}

static long map_near(uint64_t hint, uint64_t size, int rights)
{
	return syscall(SYS_mmap, hint, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
}

static uint8_t *map_exactly(uint64_t address)
{
	long at = map_near(address, REMOTE_UNIT, PROT_READ | PROT_WRITE);

	if (at == (long)address) {
		syscall(SYS_madvise, at, REMOTE_UNIT, MADV_DONTFORK);
		return (uint8_t *)at;
	}
	if (at != -1)
		sys_unmap((void *)at, REMOTE_UNIT);
	return NULL;
}

static uint64_t random_offset(uint64_t range)
{
	return sys_random() % range / REMOTE_UNIT * REMOTE_UNIT;
}

/* The kernel's own choice would be the same in related processes. */
uint8_t *remote_host_map(uint64_t address)
{
	if (address)
		return map_exactly(address);

	uint8_t *pages = map_exactly(RANDOM_BASE + random_offset(RANDOM_RANGE));

	/* A tool has taken that range, so the kernel is asked for a smaller one that is free. */
	for (uint64_t range = MAX_SPARE_RANGE; !pages && range >= MIN_SPARE_RANGE; range /= 4) {
		long spare = map_near(0, range, PROT_NONE);

		if (spare == -1)
			continue;
		sys_unmap((void *)spare, range);
		pages = map_exactly((uint64_t)spare + random_offset(range / 2));
	}
	return pages;
}

void remote_host_unmap(uint64_t address)
{
	sys_unmap((void *)(uintptr_t)address, REMOTE_UNIT);
}

long remote_host_copy(int32_t pid, const struct iovec *ours, const struct iovec *theirs,
		      unsigned int count, bool writing)
{
	int saved_errno = errno;
	long copied = -EPERM;

	if (sandbox_allows_remote_copies()) {
		copied = syscall(writing ? SYS_process_vm_writev : SYS_process_vm_readv, pid, ours,
				 (unsigned long)count, theirs, (unsigned long)count, 0L);
		copied = copied < 0 ? -errno : copied;
	}
	errno = saved_errno;
	return copied;
}

bool remote_host_prepare(struct remote_call *call)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);

	bool ready = !pthread_mutex_init(&call->held, &attributes);

	pthread_mutexattr_destroy(&attributes);
	return ready;
}

bool remote_host_take(struct remote_call *call)
{
	int err = pthread_mutex_trylock(&call->held);

	return !err || (err == EOWNERDEAD && !pthread_mutex_consistent(&call->held));
}

void remote_host_release(struct remote_call *call)
{
	pthread_mutex_unlock(&call->held);
}

/* The owner only looks, since locking would trust pointers that the other process has written. */
bool remote_host_is_taken(const struct remote_call *call)
{
	return __atomic_load_n(&call->held.__data.__lock, __ATOMIC_SEQ_CST) & FUTEX_TID_MASK;
}
