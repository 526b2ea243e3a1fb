/*
 * Copies to and from another process's memory, for one copy and for imported regions alike. The
 * owner must be able to prove that no such copy can still touch it, wherever the copier is stopped,
 * and without /proc. So one process_vm_readv() or process_vm_writev() does four things, in order:
 *
 * 1. It sets a mark, which says that the copier is inside the call.
 * 2. It touches the door, a page of the owner's. If that is not mapped, the call ends there.
 * 3. It copies the data.
 * 4. It clears the mark.
 *
 * To cancel, the owner withdraws the copy's permit, unmaps the door, and then reads the mark. If it
 * is clear, the call is over or will end at the door. If it is set, the copier is in the kernel,
 * where it cannot be stopped, and is waited for.
 *
 * A write leaves its mark in the owner's mailbox. Mailbox and door lie at a random address, so a
 * call also ends at once if the process id is of another namespace, or has passed to a stranger.
 */
#pragma once

#include "abi/remote_layout.h"
#include "base/lock.h"

/* Each call that may write to one owner has a place of its own in the mailbox, below this. */
#define REMOTE_PLACES 16384

/* The owner's side, in its own memory. Zeroed, it lets nobody in. */
struct remote_owner {
	struct remote_memory own;
	struct remote_memory *published; /* where the copiers read it */
	bool has_door;
	struct lock lock; /* RANK_DOOR */
};

/* Lets others reach this process's memory. Returns false if it cannot. */
bool remote_open(struct remote_owner *owner, struct remote_memory *published);
/* No call may be inside. In a forked child it only forgets. */
void remote_close(struct remote_owner *owner);

/* A call that was found inside. */
struct remote_doubt {
	const struct remote_call *call; /* NULL once it has ended */
	uint32_t serial, place;
};

/* Whether a thread has the call now. Call it after withdrawing a permit, with a fence. */
bool remote_is_taken(const struct remote_call *call);
/* For a call whose permit was withdrawn. Never waits, and leaves a doubt if it is inside. */
struct remote_doubt remote_cancel(struct remote_owner *owner, const struct remote_call *call,
				  uint32_t place);
/* Returns true, and clears the doubt, once that call can no longer touch our memory. */
bool remote_has_ended(const struct remote_owner *owner, struct remote_doubt *doubt);

/* The copier's side. */

/* Before a call's first use. Returns false if this host could not tell of the copier's death. */
bool remote_prepare(struct remote_call *call);
/* Whether this process can copy from that memory. */
bool remote_probe(const struct remote_memory *memory);

struct remote_copy {
	const struct remote_memory *memory;
	struct remote_call *call;
	uint32_t place;
	/* The copy is permitted while this shared word holds `subject`. */
	const uint64_t *permit;
	uint64_t subject;
	uint64_t address; /* in the owner */
	void *buffer;	  /* here */
	size_t length;
	bool writing; /* to the owner */
};

/*
 * Returns 0, or an errno, perhaps with some bytes copied: ECANCELED without the permit, EBUSY if
 * another thread has the call, ESRCH if the owner is not there, and EFAULT if either memory is
 * gone.
 */
int remote_copy(const struct remote_copy *copy);
