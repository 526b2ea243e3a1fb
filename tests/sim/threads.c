#include "threads.h"

#include <ucontext.h>

#include "base/lock.h"
#include "kernel.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif
#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

#define MAX_THREADS 8
#define STACK_SIZE (256 * 1024)

struct thread {
	ucontext_t context;
	struct thread *caller; /* that has stepped it */
	void (*function)(void *argument);
	void *argument;
	bool used, ended;
	uint32_t ranks_held;
	const void *stack; /* these three are for the sanitizers */
	size_t stack_size;
	void *fiber;
};

static struct thread outside, threads[MAX_THREADS], *current = &outside, *previous;
static _Alignas(16) char stacks[MAX_THREADS][STACK_SIZE];

static void arrive(void *fake_stack)
{
	(void)fake_stack;
#if defined(__SANITIZE_ADDRESS__)
	__sanitizer_finish_switch_fiber(fake_stack, &previous->stack, &previous->stack_size);
#endif
	ranks_held = current->ranks_held;
}

static void switch_to(struct thread *next)
{
	struct thread *self = current;
	void *fake_stack = NULL;
	volatile bool back = false;

	self->ranks_held = ranks_held;
	previous = self;
	current = next;
	/* Not by swapcontext(), of which AddressSanitizer warns. */
	getcontext(&self->context);
	if (back) {
		arrive(fake_stack);
		return;
	}
	back = true;
#if defined(__SANITIZE_ADDRESS__)
	__sanitizer_start_switch_fiber(&fake_stack, next->stack, next->stack_size);
#endif
#if defined(__SANITIZE_THREAD__)
	self->fiber = __tsan_get_current_fiber();
	__tsan_switch_to_fiber(next->fiber, 0);
#endif
	setcontext(&next->context);
}

static void run(void)
{
	arrive(NULL);
	current->function(current->argument);
	current->ended = true;
	switch_to(current->caller);
}

struct thread *thread_new(void (*function)(void *argument), void *argument)
{
	size_t index = 0;

	while (index < MAX_THREADS && threads[index].used)
		index++;
	require(index < MAX_THREADS, "the simulator is out of threads");

	struct thread *volatile thread = &threads[index];

	*thread = (struct thread){ .function = function,
				   .argument = argument,
				   .used = true,
				   .stack = stacks[index],
				   .stack_size = STACK_SIZE };
#if defined(__SANITIZE_ADDRESS__)
	__asan_unpoison_memory_region(stacks[index], STACK_SIZE);
#endif
#if defined(__SANITIZE_THREAD__)
	thread->fiber = __tsan_create_fiber(0);
#endif
	getcontext(&thread->context);
	thread->context.uc_stack =
		(stack_t){ .ss_sp = (void *)thread->stack, .ss_size = STACK_SIZE };
	makecontext(&thread->context, run, 0);
	return thread;
}

void thread_kill(struct thread *thread)
{
	kernel_forget_thread(thread);
	thread->used = false;
#if defined(__SANITIZE_THREAD__)
	__tsan_destroy_fiber(thread->fiber);
#endif
}

bool thread_step(struct thread *thread)
{
	thread->caller = current;
	switch_to(thread);
	if (thread->ended)
		thread_kill(thread);
	return thread->used;
}

struct thread *thread_self(void)
{
	return current == &outside ? NULL : current;
}

void thread_give_way(void)
{
	if (thread_self())
		switch_to(current->caller);
}
