/* Keeps the guard's fault handler in front of any that the program installs later. */
#include "memory/guard.h"
#include "shim/next.h"

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	return guard_sigaction(number, action, old) ? 0 : NEXT(sigaction)(number, action, old);
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART }, old;

	return guard_sigaction(number, &action, &old) ? old.sa_handler
						      : NEXT(signal)(number, handler);
}
