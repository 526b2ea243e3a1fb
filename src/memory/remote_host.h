/* All that memory/remote.c needs of the kernel. The simulator has a kernel of its own here. */
#pragma once

#include <sys/uio.h>

#include "abi/remote_layout.h"

/* Whole pages, of any size that Linux has. */
#define REMOTE_UNIT 65536

int32_t remote_host_pid(void);

/* Maps REMOTE_UNIT bytes that a child does not inherit: at `address`, or with 0 at a random one. */
uint8_t *remote_host_map(uint64_t address);
void remote_host_unmap(uint64_t address);

/* As process_vm_readv() or process_vm_writev(), but returns a negative errno. */
long remote_host_copy(int32_t pid, const struct iovec *ours, const struct iovec *theirs,
		      unsigned int count, bool writing);

/* As remote_prepare(). */
bool remote_host_prepare(struct remote_call *call);
bool remote_host_take(struct remote_call *call);
void remote_host_release(struct remote_call *call);
/* False once the holder has ended, however that came about. */
bool remote_host_is_taken(const struct remote_call *call);
