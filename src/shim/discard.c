/* The hook on madvise(), which drops pages and leaves no other trace. */
#include <errno.h>
#include <sys/mman.h>

#include "pin/pin.h"
#include "shim/next.h"

EXPORT int madvise(void *address, size_t length, int advice)
{
	int failed = NEXT(madvise)(address, length, advice), saved_errno = errno;

	if (!failed && length && advice == MADV_DONTNEED)
		pins_note_discarded((uintptr_t)address, length);
	errno = saved_errno;
	return failed;
}

/* Finds libc's now, since the first caller may be an allocator. */
static __attribute__((constructor)) void find_next(void)
{
	madvise(NULL, 0, MADV_NORMAL);
}
