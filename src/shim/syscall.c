/* The hook on syscall(), through which programs that are older than glibc 2.34 reach close_range().
 */
#include "base/sys.h"
#include "shim/closing.h"
#include "shim/next.h"

typedef long system_call(long number, long a, long b, long c, long d, long e, long f);

/* With fixed parameters it ends in a jump, which a vfork() that passes through here needs. */
EXPORT system_call syscall_hook __asm__("syscall");

static int kernel_dup3(int from, int to, int flags)
{
	return (int)NEXT(syscall)(SYS_dup3, from, to, flags);
}

long syscall_hook(long number, long a, long b, long c, long d, long e, long f)
{
	if (number == SYS_close && (fd_is_private((int)a) || fd_is_lent((int)a)))
		return close_for_program((int)a);
	if (number == SYS_close_range)
		return close_range_for_program((unsigned int)a, (unsigned int)b, (int)c);
	if (number == SYS_dup3)
		return dup_for_program(kernel_dup3, (int)a, (int)b, (int)c);
#if defined(SYS_dup2)
	/* It differs from dup3() only if the two numbers are the same. */
	if (number == SYS_dup2 && (int)a != (int)b)
		return dup_for_program(kernel_dup3, (int)a, (int)b, 0);
#endif
	return ((system_call *)(void *)NEXT(syscall))(number, a, b, c, d, e, f);
}

/* Finds libc's now, since the first caller may be a signal handler or an allocator. */
static __attribute__((constructor)) void find_next(void)
{
	syscall_hook(SYS_getpid, 0, 0, 0, 0, 0, 0);
}
