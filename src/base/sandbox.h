/*
 * Whether certain system calls may be tried. A seccomp filter may answer them by killing the
 * process, and cannot be asked. So the launcher tries them in a child, and the library trusts only
 * the very filters that the child had.
 */
#pragma once
#include "base/base.h"

/* It holds the number of those filters. */
#define COPIES_VARIABLE "URNIC_TRIED_FILTERS"

/* For the launcher: if there is a filter that allows the calls, it sets that variable. */
void sandbox_try_remote_copies(void);

/* Reads the variable. Call it before the next, and where getenv() is safe. */
void sandbox_init(void);

/* Whether this thread may call process_vm_readv() and process_vm_writev(). It costs a system call.
 */
bool sandbox_allows_remote_copies(void);
