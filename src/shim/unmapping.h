/* The system calls by which a program gives up or protects memory, however it makes them. */
#pragma once

#include "base/sys.h"

static inline uintptr_t page_up(uintptr_t address)
{
	return align_up(address, (uintptr_t)getpagesize());
}

/* Makes the call in the program's own way, and returns -1 with errno if that fails. */
typedef long memory_call(long number, const long *arguments);

/* Whether unmapping_call() is for this system call. */
static inline bool is_unmapping_call(long number)
{
	return number == SYS_mmap || number == SYS_munmap || number == SYS_madvise ||
	       number == SYS_mremap || number == SYS_shmdt || number == SYS_shmat ||
	       number == SYS_brk || number == SYS_mprotect || number == SYS_pkey_mprotect;
}

/* Makes the call, and keeps the pages that regions have in its range. It has six arguments. */
long unmapping_call(memory_call *call, long number, const long *arguments);

/* The pins that are no newer than `serial` lose whatever is no longer mapped. */
void lose_unmapped_pages(uint64_t serial, const char *loss);
