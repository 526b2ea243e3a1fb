/* Marks and doors: the steps of a copy between processes, and of its cancellation. */
#include "memory/remote.h"

#include <errno.h>

#include "base/sys.h"
#include "memory/remote_host.h"

#define MARK_CLEAR 0

/* The doors follow it, each in a unit of its own, and none is opened twice. */
struct mailbox {
	uint8_t values[UINT8_MAX + 1]; /* each holds its index: a read takes its marks from here */
	uint8_t marks[REMOTE_PLACES];
};

_Static_assert(sizeof(struct mailbox) <= REMOTE_UNIT, "a mailbox is one unit");

enum part {
	PART_ENTER,
	PART_DOOR,
	PART_DATA,
	PART_LEAVE,
	PARTS,
};

/* A call that failed leaves its mark set, so the next call has another. */
static uint8_t mark_of(uint32_t serial)
{
	return (uint8_t)(serial % UINT8_MAX + 1);
}

static uint64_t door_address(const struct remote_memory *memory)
{
	return memory->mailbox + (memory->door + 1ULL) * REMOTE_UNIT;
}

/* If it cannot be mapped, all calls end there, and their users do without. */
static void open_door(struct remote_owner *owner)
{
	uint64_t *door = (uint64_t *)remote_host_map(door_address(&owner->own));

	owner->has_door = door;
	if (door)
		*door = owner->own.cookie;
	store_fenced(&owner->published->door, owner->own.door);
}

static void close_door(const struct remote_owner *owner)
{
	if (owner->has_door)
		remote_host_unmap(door_address(&owner->own));
}

bool remote_open(struct remote_owner *owner, struct remote_memory *published)
{
	struct mailbox *mailbox = (struct mailbox *)remote_host_map(0);

	*owner = (struct remote_owner){ .published = published };
	*published = owner->own;
	if (!mailbox)
		return false;
	for (size_t i = 0; i < sizeof(mailbox->values); i++)
		mailbox->values[i] = (uint8_t)i;
	owner->own = (struct remote_memory){ .pid = remote_host_pid(),
					     .mailbox = (uintptr_t)mailbox,
					     .cookie = sys_random() };
	*published = owner->own;
	open_door(owner);
	return true;
}

/* A forked child has no mailbox, and may have something else there. */
static bool is_open(const struct remote_owner *owner)
{
	return owner->own.mailbox && owner->own.pid == remote_host_pid();
}

void remote_close(struct remote_owner *owner)
{
	if (is_open(owner)) {
		close_door(owner);
		remote_host_unmap(owner->own.mailbox);
	}
	owner->own.mailbox = 0;
}

bool remote_is_taken(const struct remote_call *call)
{
	return remote_host_is_taken(call);
}

/* The next door opens first, so that a copy that still has its permit can try again at once. */
static void replace_door(struct remote_owner *owner)
{
	lock_take(&owner->lock, RANK_DOOR);

	struct remote_owner old = { .own = owner->own, .has_door = owner->has_door };

	owner->own.door++;
	open_door(owner);
	close_door(&old);
	lock_release(&owner->lock, RANK_DOOR);
}

struct remote_doubt remote_cancel(struct remote_owner *owner, const struct remote_call *call,
				  uint32_t place)
{
	struct remote_doubt doubt = { 0 };
	int saved_errno = errno;

	if (!remote_is_taken(call) || !is_open(owner))
		return doubt;
	/* A call with a later serial looks at the permit afresh. */
	doubt = (struct remote_doubt){ .call = call,
				       .serial = __atomic_load_n(&call->serial, __ATOMIC_SEQ_CST),
				       .place = place };
	replace_door(owner);
	errno = saved_errno;
	remote_has_ended(owner, &doubt);
	return doubt;
}

bool remote_has_ended(const struct remote_owner *owner, struct remote_doubt *doubt)
{
	const struct mailbox *mailbox = (const void *)(uintptr_t)owner->own.mailbox;
	const struct remote_call *call = doubt->call;
	uint8_t mark = mark_of(doubt->serial);

	if (call && remote_is_taken(call) && load_acquire(&call->serial) == doubt->serial &&
	    (load_acquire(&call->mark) == mark ||
	     load_acquire(&mailbox->marks[doubt->place]) == mark))
		return false;
	doubt->call = NULL;
	return true;
}

bool remote_prepare(struct remote_call *call)
{
	return remote_host_prepare(call);
}

static struct iovec part_at(uint64_t address, size_t length)
{
	return (struct iovec){ .iov_base = (void *)(uintptr_t)address, .iov_len = length };
}

/* The door's number is read before the permit, which pairs with remote_cancel(). */
static struct remote_memory read_memory(const struct remote_memory *memory)
{
	return (struct remote_memory){ .pid = load_relaxed(&memory->pid),
				       .door = __atomic_load_n(&memory->door, __ATOMIC_SEQ_CST),
				       .mailbox = load_relaxed(&memory->mailbox),
				       .cookie = load_relaxed(&memory->cookie) };
}

bool remote_probe(const struct remote_memory *memory)
{
	for (;;) {
		struct remote_memory seen = read_memory(memory);
		uint64_t cookie = ~seen.cookie;
		struct iovec ours = part_at((uintptr_t)&cookie, sizeof(cookie));
		struct iovec theirs = part_at(door_address(&seen), sizeof(cookie));

		if (seen.mailbox && remote_host_copy(seen.pid, &ours, &theirs, 1, false) > 0)
			return cookie == seen.cookie;
		if (load_acquire(&memory->door) == seen.door)
			return false;
	}
}

/* Returns as remote_copy(), or EAGAIN if the door was closed. */
static int make_call(const struct remote_copy *copy, const struct remote_memory *memory,
		     uint32_t serial)
{
	uint8_t marks[] = { mark_of(serial), MARK_CLEAR };
	/* A write stores the cookie again, and a read must find it. */
	uint64_t cookie = copy->writing ? memory->cookie : ~memory->cookie;
	struct iovec ours[PARTS] = { [PART_DOOR] = part_at((uintptr_t)&cookie, sizeof(cookie)),
				     [PART_DATA] = part_at((uintptr_t)copy->buffer, copy->length) };
	struct iovec theirs[PARTS] = { [PART_DOOR] = part_at(door_address(memory), sizeof(cookie)),
				       [PART_DATA] = part_at(copy->address, copy->length) };

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		enum part part = i ? PART_LEAVE : PART_ENTER;
		size_t offset = copy->writing ? offsetof(struct mailbox, marks) + copy->place
					      : offsetof(struct mailbox, values) + marks[i];

		ours[part] = part_at((uintptr_t)(copy->writing ? &marks[i] : &copy->call->mark), 1);
		theirs[part] = part_at(memory->mailbox + offset, 1);
	}

	long copied = remote_host_copy(memory->pid, ours, theirs, PARTS, copy->writing);

	if (copied < 0)
		return copied == -EFAULT ? ESRCH : (int)-copied;
	if (copied <= 1)
		return EAGAIN;
	if (cookie != memory->cookie)
		return ESRCH;
	return (size_t)copied == sizeof(marks) + sizeof(cookie) + copy->length ? 0 : EFAULT;
}

int remote_copy(const struct remote_copy *copy)
{
	struct remote_call *call = copy->call;
	int err;

	if (!remote_host_take(call))
		return EBUSY;
	store_relaxed(&call->subject, copy->subject);
	do {
		/* Pairs with the owner's withdrawal: either it sees this call, or we see that. */
		uint32_t serial = atomic_add(&call->serial, 1);
		struct remote_memory memory = read_memory(copy->memory);

		if (__atomic_load_n(copy->permit, __ATOMIC_SEQ_CST) != copy->subject)
			err = ECANCELED;
		else
			err = memory.mailbox ? make_call(copy, &memory, serial) : EPERM;
		/* The door may have been closed against another copy. */
		if (err == EAGAIN && load_acquire(&copy->memory->door) == memory.door)
			err = EFAULT;
	} while (err == EAGAIN);
	remote_host_release(call);
	return err;
}
