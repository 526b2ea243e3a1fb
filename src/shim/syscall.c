/*
 * The hook on syscall(). Programs that are older than glibc 2.34 reach close_range() through it,
 * and the registration caches of UCX, libfabric and Open MPI reach munmap().
 */
#include <errno.h>

#include "base/sys.h"
#include "memory/guard.h"
#include "memory/pin/departure.h"
#include "shim/closing.h"
#include "shim/next.h"
#include "shim/unmapping.h"

typedef long system_call(long number, long a, long b, long c, long d, long e, long f);

/* With fixed parameters it ends in a jump, which a vfork() that passes through here needs. */
EXPORT system_call syscall_hook __asm__("syscall");

static int kernel_dup3(int from, int to, int flags)
{
	return (int)NEXT(syscall)(SYS_dup3, from, to, flags);
}

static long call_kernel(long number, const long *arguments)
{
	return NEXT(syscall)(number, arguments[0], arguments[1], arguments[2], arguments[3],
			     arguments[4], arguments[5]);
}

/* Apart, so that its array does not keep the hook from ending in a jump. */
static NOINLINE long hooked_call(long number, long a, long b, long c, long d, long e, long f)
{
	const long arguments[] = { a, b, c, d, e, f };

	if (is_unmapping_call(number))
		return unmapping_call(call_kernel, number, arguments);

	long result = call_kernel(number, arguments);
	int saved_errno = errno;

	/* The program has set its mask or a handler, perhaps in the place of the guard's. */
	if (number == SYS_rt_sigprocmask && b)
		guard_distrust_mask();
	else if (number == SYS_rt_sigaction && b)
		guard_verify();
	errno = saved_errno;
	return result;
}

long syscall_hook(long number, long a, long b, long c, long d, long e, long f)
{
	if ((is_unmapping_call(number) && pins_exist()) || number == SYS_rt_sigprocmask ||
	    (number == SYS_rt_sigaction && (a == SIGSEGV || a == SIGBUS)))
		return hooked_call(number, a, b, c, d, e, f);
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
