/*
 * Access to the program's memory that survives a fault. An on-demand region may have holes, and a
 * file may be cut short under any region. The fault's signal must reach our handler, so that stays
 * in front of the program's, and a thread that copies has the signal unblocked.
 */
#pragma once

#include <signal.h>

#include "base/copy.h"
#include "base/crc.h"

/* Puts our SIGSEGV and SIGBUS handler in front of the program's. Does nothing a second time. */
void guard_install(void);

/*
 * Stands in for sigaction() once the guard is installed: the program sees and gets its own
 * handlers, and ours stays in front. Returns false if the call is none of the guard's business.
 */
bool guard_sigaction(int signal, const struct sigaction *action, struct sigaction *old);

/*
 * This thread has changed its signal mask, as by sigprocmask(). Adds to `old` what the program has
 * blocked and we have unblocked. Either set may be NULL.
 */
void guard_note_mask(int how, const sigset_t *set, sigset_t *old);

/* The next copy finds out again what this thread has blocked. */
void guard_distrust_mask(void);

/* The same, and looks whether a handler was set behind libc's back. It costs system calls. */
void guard_verify(void);

/* CACHE_LINE while this thread is known to take the signals, and otherwise 0. */
extern THREAD_LOCAL size_t guard_quick_limit;

/* The rest return false at a fault. */

/* With `crc`, it extends that as it copies, which costs little more than either alone. */
bool guard_copy_any(void *to, const void *from, size_t length, enum copy_mode mode,
		    struct running_crc *crc);

#if defined(__x86_64__)
/* Whole words in order, and at least one. The handler knows its code, so it needs no setjmp. */
bool guard_copy_words(void *to, const void *from, size_t length);
#endif

static inline bool guard_copy(void *to, const void *from, size_t length, enum copy_mode mode)
{
#if defined(__x86_64__)
	if (likely(length - 1 < guard_quick_limit && length % 8 == 0))
		return guard_copy_words(to, from, length);
#endif
	return guard_copy_any(to, from, length, mode, NULL);
}

/* The same, and extends `crc` unless that is NULL. */
static inline bool guard_copy_crc(void *to, const void *from, size_t length, enum copy_mode mode,
				  struct running_crc *crc)
{
	return crc ? guard_copy_any(to, from, length, mode, crc)
		   : guard_copy(to, from, length, mode);
}

/* For a function that leaves nothing half changed if it is broken off. */
bool guard_call(void (*function)(void *argument), void *argument);

/* Whether the byte can be written. It keeps its value. */
bool guard_probe(void *byte);

/* Atomically replaces *word by update(*word, argument). */
bool guard_update(uint64_t *word, uint64_t (*update)(uint64_t old, const void *argument),
		  const void *argument, uint64_t *old);
