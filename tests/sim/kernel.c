#include "kernel.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "memory/remote_host.h"
#include "memory/share/life.h"

#define MAX_PROCESSES 8
/* A process's mailbox begins its span, and its doors lie further on. Nothing else is there. */
#define SPAN (1UL << 28)
#define MAX_DOORS 2
#define MAX_HOLDS 16

struct kernel kernel;

static struct process_memory {
	int32_t pid;
	bool open, dead, reused;
	uint64_t doors[MAX_DOORS], cookies[MAX_DOORS];
} processes[MAX_PROCESSES];

static struct hold {
	struct remote_call *call; /* as its holder has mapped it */
	const struct thread *thread;
} holds[MAX_HOLDS];

static uint8_t *spans;

void kernel_begin(void)
{
	if (!spans)
		spans = sys_pages(MAX_PROCESSES * SPAN);
	require(spans, "the simulator has no room for mailboxes");
	kernel = (struct kernel){ 0 };
	memset(processes, 0, sizeof(processes));
	memset(holds, 0, sizeof(holds));
}

/* NULL for an ordinary address. */
static struct process_memory *owner_of(uint64_t address)
{
	uint64_t index = (address - (uintptr_t)spans) / SPAN;

	return index < MAX_PROCESSES ? &processes[index] : NULL;
}

static struct process_memory *find_process(int32_t pid)
{
	for (int i = 0; i < MAX_PROCESSES; i++)
		if (processes[i].pid == pid)
			return &processes[i];
	return NULL;
}

void kernel_add_process(struct remote_memory *memory, int32_t pid)
{
	memory->pid = owner_of(memory->mailbox)->pid = pid;
}

void kernel_end_process(int32_t pid, bool reused)
{
	find_process(pid)->dead = true;
	find_process(pid)->reused = reused;
}

int32_t remote_host_pid(void)
{
	return INT32_MAX;
}

uint8_t *remote_host_map(uint64_t address)
{
	struct process_memory *process = address ? owner_of(address) : processes;

	if (address) {
		int door = process->doors[0] != 0;

		process->doors[door] = address;
		return (uint8_t *)&process->cookies[door];
	}
	while (process->open || process->pid)
		process++;
	process->open = true;
	return memset(spans + (process - processes) * SPAN, 0, REMOTE_UNIT / 2);
}

void remote_host_unmap(uint64_t address)
{
	struct process_memory *process = owner_of(address);

	process->open &= (address - (uintptr_t)spans) % SPAN != 0;
	for (int door = 0; door < MAX_DOORS; door++)
		if (process->doors[door] == address)
			process->doors[door] = 0;
}

/* Where the process has the byte at `address`, or NULL. */
static uint8_t *translate(struct process_memory *process, void *address)
{
	if (!owner_of((uintptr_t)address)) {
		require(!process->reused,
			"a copy has reached a stranger that has a dead process's id");
		return address;
	}
	if (owner_of((uintptr_t)address) != process || process->reused)
		return NULL;
	for (int door = 0; door < MAX_DOORS; door++)
		if (process->doors[door] == (uintptr_t)address)
			return (uint8_t *)&process->cookies[door];
	return process->open && ((uint8_t *)address - spans) % SPAN < REMOTE_UNIT ? address : NULL;
}

static struct hold *hold_of(const struct remote_call *call)
{
	for (int i = 0; i < MAX_HOLDS; i++)
		if (holds[i].call == call)
			return &holds[i];
	return NULL;
}

/* The kernel finds a part's pages first, and may lose its core before it has copied all of them. */
static size_t copy_part(struct process_memory *process, struct iovec ours, struct iovec theirs,
			bool writing)
{
	uint8_t *there = translate(process, theirs.iov_base);
	bool is_data = !owner_of((uintptr_t)theirs.iov_base);
	size_t length = there ? theirs.iov_len : 0;

	if (is_data && !writing && kernel.while_reading)
		kernel.while_reading(process->pid);
	if (is_data && one_in(kernel.fail_rarity)) {
		length /= 2;
		kernel.failed = true;
	}
	for (size_t done = 0, piece; done < length; done += piece) {
		piece = done || !is_data ? length - done : between(1, (uint32_t)length);
		thread_give_way();
		/* The pages of a process that has died meanwhile are nobody's. */
		if (process->dead)
			return done;
		if (writing)
			memcpy(there + done, (uint8_t *)ours.iov_base + done, piece);
		else
			memcpy((uint8_t *)ours.iov_base + done, there + done, piece);
	}
	return length;
}

long remote_host_copy(int32_t pid, const struct iovec *ours, const struct iovec *theirs,
		      unsigned int count, bool writing)
{
	size_t total = 0;

	thread_give_way();

	struct process_memory *process = find_process(pid);

	if (!process || (process->dead && !process->reused))
		return -ESRCH;
	if (count == 1 && owner_of((uintptr_t)theirs->iov_base) && one_in(kernel.forbid_rarity))
		return -EPERM;
	for (unsigned int i = 0; i < count; i++) {
		size_t copied = copy_part(process, ours[i], theirs[i], writing);

		total += copied;
		if (copied < theirs[i].iov_len || process->dead)
			break;
	}
	totals.shares += writing;
	thread_give_way();
	return total ? (long)total : -EFAULT;
}

bool remote_host_prepare(struct remote_call *call)
{
	return call;
}

bool remote_host_take(struct remote_call *call)
{
	if (remote_host_is_taken(call))
		return false;
	call->held.__data.__lock = 1;
	*hold_of(NULL) = (struct hold){ .call = call, .thread = thread_self() };
	thread_give_way();
	return true;
}

void remote_host_release(struct remote_call *call)
{
	call->held.__data.__lock = 0;
	*hold_of(call) = (struct hold){ 0 };
}

bool remote_host_is_taken(const struct remote_call *call)
{
	return call->held.__data.__lock;
}

void kernel_forget_thread(const struct thread *thread)
{
	for (int i = 0; i < MAX_HOLDS; i++)
		if (holds[i].call && holds[i].thread == thread)
			remote_host_release(holds[i].call);
}

void *life_begin(int fd, uint32_t number)
{
	(void)fd;
	kernel.life_ended[number] = false;
	return &kernel.life_ended[number];
}

void life_end(void *life)
{
	*(bool *)life = true;
}

bool life_has_ended(int fd, uint32_t number)
{
	(void)fd;
	return kernel.life_ended[number];
}

void __wrap_sys_sleep(nanos duration); // NOLINT: the linker's name
void __wrap_sys_sleep(nanos duration)  // NOLINT
{
	(void)duration;
	require(!(ranks_held >> RANK_LANE), "a thread sleeps under a lane's lock, or a later one");
	if (thread_self())
		thread_give_way();
	else if (kernel.while_sleeping)
		kernel.while_sleeping();
	else
		fail("the simulator sleeps, and nothing else runs");
}

/* The clock stands still meanwhile, and whoever is awaited has had its turn. */
void __wrap_sys_spin_while(const uint64_t *word, uint64_t value, nanos limit); // NOLINT
void __wrap_sys_spin_while(const uint64_t *word, uint64_t value, nanos limit)  // NOLINT
{
	(void)word, (void)value, (void)limit;
}

void __wrap_lock_wait(struct lock *lock); // NOLINT
void __wrap_lock_wait(struct lock *lock)  // NOLINT
{
	require(thread_self(), "the simulator waits for a lock, and nothing else runs");
	while (!lock_grab(lock))
		thread_give_way();
}

uint64_t __wrap_sys_random(void); // NOLINT
uint64_t __wrap_sys_random(void)  // NOLINT
{
	return random_bits();
}
