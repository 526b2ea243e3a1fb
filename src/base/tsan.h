/* The calls that tell a program's ThreadSanitizer of what it cannot see. */
#pragma once
#include <stdbool.h>

/* A program that was built with ThreadSanitizer has these. */
void tsan_acquire(const void *address) __asm__("__tsan_acquire") __attribute__((weak));
void tsan_release(const void *address) __asm__("__tsan_release") __attribute__((weak));
void tsan_ignore_begin(const char *file, int line) __asm__("AnnotateIgnoreWritesBegin")
	__attribute__((weak));
void tsan_ignore_end(const char *file, int line) __asm__("AnnotateIgnoreWritesEnd")
	__attribute__((weak));
void tsan_close(long fd) __asm__("__sanitizer_syscall_pre_impl_close") __attribute__((weak));

/* When the library itself is built with it, it sees our locks, and is to check what they cover. */
static inline bool program_has_tsan(void)
{
#if defined(URNIC_SANITIZED)
	return false;
#else
	return tsan_acquire && tsan_release && tsan_ignore_begin && tsan_ignore_end && tsan_close;
#endif
}
