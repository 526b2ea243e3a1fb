/* The fault handler, and the copies that it can break off. */
#include "memory/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>
#include <unistd.h>

/* Sanitizers must see the jump. Otherwise the compiler's own costs a third of libc's. */
#if defined(URNIC_SANITIZED) || !defined(__x86_64__)
typedef sigjmp_buf escape_route;
#define mark_escape(route) sigsetjmp(route, 0)
#define take_escape(route) siglongjmp(route, 1)
#else
typedef void *escape_route[5];
#define mark_escape(route) __builtin_setjmp(route)
#define take_escape(route) __builtin_longjmp(route, 1)
#endif

static THREAD_LOCAL escape_route *escape;
/* Set while we call sigaction() or set the mask, so that the shim's hooks let the call through.
 * Volatile, because libc declares that function to call nothing of ours. */
static THREAD_LOCAL volatile bool installing;

THREAD_LOCAL size_t guard_quick_limit;
/* Which of the two signals the program has blocked in this thread, and we have unblocked. */
static THREAD_LOCAL bool lifted[2];

static const int fault_signals[] = { SIGSEGV, SIGBUS };
static bool installed;
static struct sigaction program_actions[2];

static struct sigaction *program_action(int signal)
{
	return &program_actions[signal == SIGBUS];
}

static void set_action(int signal, const struct sigaction *action, struct sigaction *old)
{
	installing = true;
	sigaction(signal, action, old);
	installing = false;
}

static void set_mask(int how, const sigset_t *set, sigset_t *old)
{
	installing = true;
	pthread_sigmask(how, set, old);
	installing = false;
}

/* Somebody has sent a signal that the program has blocked here. It goes where it would have gone.
 */
static void send_again(int signal, const siginfo_t *info, ucontext_t *context)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, signal);
	set_mask(SIG_BLOCK, &only, NULL);
	sigaddset(&context->uc_sigmask, signal);
	lifted[signal == SIGBUS] = false;
	guard_distrust_mask();
	if (info->si_code == SI_TKILL)
		raise(signal);
	else
		kill(getpid(), signal);
}

static void pass_on(int signal, siginfo_t *info, void *context)
{
	struct sigaction action = *program_action(signal);
	bool sent = info->si_code <= 0;

	if (sent && lifted[signal == SIGBUS]) {
		send_again(signal, info, context);
		return;
	}
	if (action.sa_handler == SIG_IGN && sent)
		return;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		/* On return the instruction faults again, and the process dies as without us. */
		set_action(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
		if (sent)
			raise(signal);
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		*program_action(signal) = (struct sigaction){ .sa_handler = SIG_DFL };
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(signal, info, context);
	else
		action.sa_handler(signal);
}

#if defined(__x86_64__)
/* It uses no stack, so after a fault the handler can let another function return in its place. */
__attribute__((naked, noinline, used)) bool guard_copy_words(void *to __attribute__((unused)),
							     const void *from
							     __attribute__((unused)),
							     size_t length __attribute__((unused)))
{
	__asm__("	xor %ecx, %ecx\n"
		"1:	mov (%rsi,%rcx), %rax\n"
		"	mov %rax, (%rdi,%rcx)\n"
		"	add $8, %rcx\n"
		"	cmp %rdx, %rcx\n"
		"	jb 1b\n"
		"	mov $1, %eax\n"
		"	ret\n");
}

#define COPY_WORDS_SIZE 24

static bool copy_words_failed(void)
{
	return false;
}

static bool leave_copy_words(ucontext_t *context)
{
	greg_t *at = &context->uc_mcontext.gregs[REG_RIP];
	bool inside = (uintptr_t)*at - (uintptr_t)guard_copy_words < COPY_WORDS_SIZE;

	if (inside)
		*at = (greg_t)copy_words_failed;
	return inside;
}
#else
#define leave_copy_words(context) false
#endif

static void on_fault(int signal, siginfo_t *info, void *context)
{
	if (info->si_code > 0 && leave_copy_words(context))
		return;
	if (!escape || info->si_code <= 0) {
		pass_on(signal, info, context);
		return;
	}
	set_mask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
	take_escape(*escape);
}

/* Our handler takes the program's mask and flags, so that the program's runs as it asked. */
static void stand_in_front(int signal)
{
	struct sigaction ours = *program_action(signal);

	ours.sa_sigaction = on_fault;
	ours.sa_flags = (int)(((unsigned int)ours.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
	set_action(signal, &ours, NULL);
}

static void install(void)
{
	set_action(SIGSEGV, NULL, program_action(SIGSEGV));
	set_action(SIGBUS, NULL, program_action(SIGBUS));
	store_release(&installed, true);
	stand_in_front(SIGSEGV);
	stand_in_front(SIGBUS);
}

void guard_install(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install);
}

bool guard_sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	if ((signal != SIGSEGV && signal != SIGBUS) || installing || !load_acquire(&installed))
		return false;

	struct sigaction previous = *program_action(signal);
	if (action) {
		*program_action(signal) = *action;
		stand_in_front(signal);
	}
	if (old)
		*old = previous;
	return true;
}

void guard_distrust_mask(void)
{
	guard_quick_limit = 0;
}

void guard_note_mask(int how, const sigset_t *set, sigset_t *old)
{
	for (size_t i = 0; i < ARRAY_SIZE(fault_signals) && !installing; i++) {
		bool named = set && sigismember(set, fault_signals[i]);

		if (old && lifted[i])
			sigaddset(old, fault_signals[i]);
		if (named || (set && how == SIG_SETMASK))
			lifted[i] = false;
		if (named && how != SIG_UNBLOCK)
			guard_distrust_mask();
	}
}

/* They stay unblocked, which costs nothing more. A fault ends the process if its signal is blocked.
 */
static COLD void unblock_signals(void)
{
	sigset_t blocked, both;

	set_mask(SIG_BLOCK, NULL, &blocked);
	guard_quick_limit = CACHE_LINE;
	if (!sigismember(&blocked, SIGSEGV) && !sigismember(&blocked, SIGBUS))
		return;
	sigemptyset(&both);
	for (size_t i = 0; i < ARRAY_SIZE(fault_signals); i++) {
		lifted[i] |= sigismember(&blocked, fault_signals[i]);
		sigaddset(&both, fault_signals[i]);
	}
	set_mask(SIG_UNBLOCK, &both, NULL);
}

void guard_verify(void)
{
	guard_distrust_mask();
	for (size_t i = 0; i < ARRAY_SIZE(fault_signals) && load_acquire(&installed); i++) {
		struct sigaction action;

		set_action(fault_signals[i], NULL, &action);
		if (action.sa_sigaction != on_fault)
			guard_sigaction(fault_signals[i], &action, NULL);
	}
}

/* Keeps the compiler from moving the guarded access outside the guard. */
static inline void set_escape(escape_route *to)
{
	if (to && unlikely(!guard_quick_limit))
		unblock_signals();
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	escape = to;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

bool guard_copy_any(void *to, const void *from, size_t length, enum copy_mode mode,
		    struct running_crc *crc)
{
	escape_route here;

	if (mark_escape(here)) {
		set_escape(NULL);
		return false;
	}
	set_escape(&here);
	if (crc) {
		crc->value = crc_extend(crc->value, from, length, to);
		crc->length += (uint32_t)length;
	} else {
		copy_bytes(to, from, length, mode);
	}
	set_escape(NULL);
	return true;
}

bool guard_call(void (*function)(void *argument), void *argument)
{
	escape_route here;

	if (mark_escape(here)) {
		set_escape(NULL);
		return false;
	}
	set_escape(&here);
	function(argument);
	set_escape(NULL);
	return true;
}

static void rewrite(void *argument)
{
	uint8_t *byte = argument, value = load_relaxed(byte);

	__atomic_compare_exchange_n(byte, &value, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

bool guard_probe(void *byte)
{
	return guard_call(rewrite, byte);
}

bool guard_update(uint64_t *word, uint64_t (*update)(uint64_t old, const void *argument),
		  const void *argument, uint64_t *old)
{
	escape_route here;

	if (mark_escape(here)) {
		set_escape(NULL);
		return false;
	}
	set_escape(&here);
	*old = load_relaxed(word);
	while (!__atomic_compare_exchange_n(word, old, update(*old, argument), true,
					    __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		;
	set_escape(NULL);
	return true;
}
