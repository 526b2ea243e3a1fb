/* The hook on syscall(), through which programs that are older than glibc 2.34 reach close_range().
 */
#include <fcntl.h>

#include "base/sys.h"
#include "shim/closing.h"
#include "shim/next.h"

typedef long system_call(long number, long a, long b, long c, long d, long e, long f);

/* With fixed parameters it ends in a jump, which a vfork() that passes through here needs. */
EXPORT system_call syscall_hook __asm__("syscall");

long syscall_hook(long number, long a, long b, long c, long d, long e, long f)
{
	bool replaces = number == SYS_dup3 && !((int)c & ~O_CLOEXEC);

#if defined(SYS_dup2)
	replaces |= number == SYS_dup2;
#endif
	if (number == SYS_close && (fd_is_private((int)a) || fd_is_lent((int)a)))
		return close_for_program((int)a);
	if (number == SYS_close_range)
		return close_range_for_program((unsigned int)a, (unsigned int)b, (int)c);
	if (replaces && clear_way_for_dup((int)a, (int)b))
		return -1;
	return ((system_call *)(void *)NEXT(syscall))(number, a, b, c, d, e, f);
}

/* Finds libc's now, since the first caller may be a signal handler or an allocator. */
static __attribute__((constructor)) void find_next(void)
{
	syscall_hook(SYS_getpid, 0, 0, 0, 0, 0, 0);
}
