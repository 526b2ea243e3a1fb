/* Counts the bytes that a card would have pinned for this process. */
#include "memory/pin/memlock.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "abi/settings.h"
#include "base/log.h"
#include "base/process.h"

#define KIB 1024

static uint64_t pinned_bytes;

static void forget_parents(void)
{
	pinned_bytes = 0;
}

static void hook_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents);
}

/* --memlock stands for a user without the capability. */
static int check_limit(uint64_t total, uint64_t bytes, const char *what)
{
	bool own = settings_get()->memlock == OWN_MEMLOCK;
	struct rlimit limit = { settings_get()->memlock };

	if (own)
		getrlimit(RLIMIT_MEMLOCK, &limit);
	if (total <= limit.rlim_cur || (own && process_has_host_capability(CAP_IPC_LOCK)))
		return 0;
	return mistake(limit.rlim_cur ? ENOMEM : EPERM,
		       "%s needs %" PRIu64 " KiB of pinned memory, and %" PRIu64
		       " KiB are pinned; %s allows %" PRIu64,
		       what, bytes / KIB, (total - bytes) / KIB, own ? "`ulimit -l`" : "--memlock",
		       (uint64_t)limit.rlim_cur / KIB);
}

int memlock_charge(struct charge *charge, uint64_t bytes, const char *what)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, hook_forks);
	*charge = (struct charge){ align_up(bytes, (uint64_t)getpagesize()), getpid() };

	int err = check_limit(atomic_add(&pinned_bytes, charge->bytes), charge->bytes, what);

	if (err)
		memlock_refund(charge);
	return err;
}

void memlock_refund(struct charge *charge)
{
	if (charge->bytes && charge->pid == getpid())
		atomic_add(&pinned_bytes, -charge->bytes);
	charge->bytes = 0;
}
