/*
 * Copies straight between two processes' memory, by process_vm_readv() and process_vm_writev().
 *
 * A process id alone is not enough to aim one: it may be of another PID namespace, or its process
 * may have called exec() or ended. So each call first touches the owner's canary, a page at a
 * random address, and the kernel stops there in any other address space.
 */
#pragma once

#include "abi/shared_state.h"

/* Maps a canary, and describes this process's memory. Leaves `own` zeroed if it cannot. */
void remote_open(struct remote_memory *own);
/* `own` is a private copy of that. */
void remote_close(const struct remote_memory *own);

/* Whether this process can copy from that memory. */
bool remote_probe(const struct remote_memory *peer);

/* Fills in a call for the `length` bytes at `address` in `owner`. */
void remote_aim(struct remote_call *call, const struct remote_memory *owner, uint64_t address,
		uint32_t length);

/* What to put in remote_call.caller, with a fence, before this thread makes the call. */
uint64_t remote_caller(uint32_t low_half);

/* These make the call. They return whether all `length` bytes were copied. */
bool remote_read(const struct remote_memory *peer, struct remote_call *call, void *to,
		 uint32_t length);
bool remote_write(const struct remote_memory *peer, struct remote_call *call, const void *from,
		  uint32_t length);

/*
 * For the memory's owner: returns once the peer's call cannot touch it any more. One that has not
 * begun will copy nothing, so only one that is under way is waited for, and a stopped peer is not.
 */
void remote_cancel(struct remote_call *call, const struct remote_memory *peer);
