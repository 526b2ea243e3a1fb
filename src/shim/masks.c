/* The hooks on calls that may block the guard's signals by libc's internal sigprocmask(). */
/* It would give the three jumps the name of the fourth. */
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include "memory/guard.h"
#include "shim/symbols.h"

/* The headers declare these names as deprecated, or not at all. */
#define DECLARE_HOOK(type, name, parameters)               \
	EXPORT type name##_hook parameters __asm__(#name); \
	DECLARE_HIDDEN(name)
#define HOOKED(name)                                              \
	((__typeof__(name##_hook) *)(load_relaxed(&hidden_##name) \
					     ?: hidden_function(#name, &hidden_##name)))

#define BLOCKING_HOOK(name)                     \
	DECLARE_HOOK(int, name, (int signals)); \
	int name##_hook(int signals)            \
	{                                       \
		guard_distrust_mask();          \
		return HOOKED(name)(signals);   \
	}

BLOCKING_HOOK(sighold)
BLOCKING_HOOK(sigblock)
BLOCKING_HOOK(sigsetmask)

#define JUMP_HOOK(name)                                       \
	DECLARE_HOOK(void, name, (sigjmp_buf to, int value)); \
	void name##_hook(sigjmp_buf to, int value)            \
	{                                                     \
		if (to->__mask_was_saved)                     \
			guard_distrust_mask();                \
		HOOKED(name)(to, value);                      \
	}

JUMP_HOOK(siglongjmp)
JUMP_HOOK(longjmp)
JUMP_HOOK(_longjmp)
JUMP_HOOK(__longjmp_chk)

DECLARE_HOOK(int, setcontext, (const ucontext_t *to));
DECLARE_HOOK(int, swapcontext, (ucontext_t * from, const ucontext_t *to));

int setcontext_hook(const ucontext_t *to)
{
	guard_distrust_mask();
	return HOOKED(setcontext)(to);
}

/* It must end in a jump, since the saved context may be resumed more than once. */
int swapcontext_hook(ucontext_t *from, const ucontext_t *to)
{
	guard_distrust_mask();
	return HOOKED(swapcontext)(from, to);
}
