/*
 * Whether certain system calls may be tried. A seccomp filter may answer them by killing the
 * process, and cannot be asked. So the launcher tries them in a child, and the library trusts only
 * the very filters that the child had.
 */
#pragma once
#include "base/base.h"

/* Each holds the number of those filters. */
#define COPIES_VARIABLE "URNIC_TRIED_FILTERS"
#define PINNING_VARIABLE "URNIC_TRIED_PINNING"

/* For the launcher: if there is a filter that allows the calls, each sets its variable. */
void sandbox_try_remote_copies(void);
void sandbox_try_pinning(void);

/* Reads the variables. Call it before the next two, and where getenv() is safe. */
void sandbox_init(void);

/* Whether this thread may call process_vm_readv() and process_vm_writev(). It costs a system call.
 */
bool sandbox_allows_remote_copies(void);

/* Whether it would survive io_uring_setup() and userfaultfd(). */
bool sandbox_allows_pinning(void);
