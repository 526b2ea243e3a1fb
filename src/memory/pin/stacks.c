/* Finds a thread's stack, and takes it from the regions when the thread ends. */
#include "memory/pin/stacks.h"

#include <limits.h>
#include <pthread.h>
#include <unistd.h>

#include "memory/pin/departure.h"

static pthread_key_t key;
static bool has_key;
static THREAD_LOCAL struct {
	bool known;
	uintptr_t start, end;
	uintptr_t lowest, highest; /* of the bytes in it that the thread has registered */
	int rounds;
} stack;

/* It waits for the last round of destructors but one, since the others may still use a region. */
static void at_thread_end(void *value)
{
	if (++stack.rounds < PTHREAD_DESTRUCTOR_ITERATIONS - 1)
		pthread_setspecific(key, value);
	else
		pins_lose(stack.lowest & -(uintptr_t)getpagesize(),
			  align_up(stack.highest, (size_t)getpagesize()), pins_serial(),
			  "it lay on the stack of a thread that has ended");
}

static void make_key(void)
{
	has_key = !pthread_key_create(&key, at_thread_end);
}

static void find_stack(void)
{
	pthread_attr_t attributes;
	size_t size = 0;
	void *start = NULL;

	if (pthread_getattr_np(pthread_self(), &attributes))
		return;
	pthread_attr_getstack(&attributes, &start, &size);
	pthread_attr_destroy(&attributes);
	stack.known = true;
	stack.start = (uintptr_t)start;
	stack.end = stack.start + size;
	stack.lowest = stack.end;
}

void stacks_note_region(uintptr_t start, size_t length)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	/* A thread's descriptor lies at the top of its stack, but the main thread's below it. */
	if (start < (uintptr_t)__builtin_frame_address(0) || start >= (uintptr_t)pthread_self())
		return;
	if (!stack.known)
		find_stack();
	if (start < stack.start || start + length > stack.end)
		return;
	stack.lowest = MIN(stack.lowest, start);
	stack.highest = MAX(stack.highest, start + length);
	pthread_once(&once, make_key);
	if (has_key)
		pthread_setspecific(key, &stack);
}
