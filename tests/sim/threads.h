/*
 * Threads that take turns on the one real thread, for code that can be stopped or killed in the
 * midst of a call. One gives way where the real one would sleep or be inside the kernel.
 */
#pragma once

#include "world.h"

struct thread;

/* It runs at the first thread_step(). */
struct thread *thread_new(void (*function)(void *argument), void *argument);
/* Runs it until it gives way. Returns false once it has ended, after which it is free. */
bool thread_step(struct thread *thread);
/* It never runs again, and is free. */
void thread_kill(struct thread *thread);

/* NULL outside the threads. */
struct thread *thread_self(void);
/* Does nothing outside the threads. */
void thread_give_way(void);
