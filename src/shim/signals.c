/* Keeps the guard's fault handler in front of any that the program installs, and its signals open.
 */
#include <signal.h>

#include "memory/guard.h"
#include "shim/next.h"

/* Old names, which the headers declare as deprecated or not at all. */
typedef sighandler_t handler_setter(int number, sighandler_t handler);

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	return guard_sigaction(number, action, old) ? 0 : NEXT(sigaction)(number, action, old);
}

EXPORT int other_sigaction(int number, const struct sigaction *action,
			   struct sigaction *old) __asm__("__sigaction");

int other_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	return sigaction(number, action, old);
}

static sighandler_t set_handler(const char *name, void **next, int number, sighandler_t handler,
				unsigned int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = (int)flags }, old;

	if (handler != SIG_ERR && handler != SIG_HOLD && guard_sigaction(number, &action, &old))
		return old.sa_handler;
	guard_distrust_mask();
	if (!load_relaxed(next))
		store_relaxed(next, dlsym(RTLD_NEXT, name));
	return ((handler_setter *)load_relaxed(next))(number, handler);
}

#define HANDLER_HOOK(name, flags)                                         \
	EXPORT handler_setter name##_hook __asm__(#name);                 \
	sighandler_t name##_hook(int number, sighandler_t handler)        \
	{                                                                 \
		static void *next;                                        \
		return set_handler(#name, &next, number, handler, flags); \
	}

HANDLER_HOOK(signal, SA_RESTART)
HANDLER_HOOK(bsd_signal, SA_RESTART)
HANDLER_HOOK(ssignal, SA_RESTART)
HANDLER_HOOK(sysv_signal, SA_RESETHAND | SA_NODEFER)
HANDLER_HOOK(__sysv_signal, SA_RESETHAND | SA_NODEFER)
HANDLER_HOOK(sigset, 0)

EXPORT int sigignore_hook(int number) __asm__("sigignore");

int sigignore_hook(int number)
{
	return sigaction(number, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL);
}

/* `set` and `old` may be the same. */
#define MASK_HOOK(name)                                                  \
	EXPORT int name(int how, const sigset_t *set, sigset_t *old)     \
	{                                                                \
		sigset_t wanted;                                         \
		if (set)                                                 \
			wanted = *set;                                   \
		int failed = NEXT(name)(how, set, old);                  \
		if (!failed)                                             \
			guard_note_mask(how, set ? &wanted : NULL, old); \
		return failed;                                           \
	}

MASK_HOOK(sigprocmask)
MASK_HOOK(pthread_sigmask)

/* Finds libc's now, since the first caller may be a signal handler. */
static __attribute__((constructor)) void find_next(void)
{
	sigprocmask(SIG_BLOCK, NULL, NULL);
	pthread_sigmask(SIG_BLOCK, NULL, NULL);
}
