/* Threads that a test cancels. */
#pragma once

#include <pthread.h>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

#define DEEPEST_CALL 65536
#define OWN_FRAMES 512

/* The argument of run_cancellable(), which is the thread's function. */
struct cancellable {
	void *(*run)(void *argument);
	void *argument;
};

/* AddressSanitizer misses the unwinding, and would trip over the dead frames' red zones. */
static inline __attribute__((no_sanitize_address)) void forget_frames(void *unused)
{
	(void)unused;
#if defined(__SANITIZE_ADDRESS__)
	__asan_unpoison_memory_region((char *)__builtin_frame_address(0) - DEEPEST_CALL,
				      DEEPEST_CALL + OWN_FRAMES);
#endif
}

static inline void *run_cancellable(void *argument)
{
	const struct cancellable *work = argument;
	void *volatile result;

	pthread_cleanup_push(forget_frames, NULL);
	result = work->run(work->argument);
	pthread_cleanup_pop(0);
	return result;
}
