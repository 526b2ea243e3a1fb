/* What the parts of the stand-in share. One mutex covers all of it. */
#pragma once

#include <pthread.h>

#include "cuda.h"

/* None is ever freed, so that a use after its end can be told. */
struct cu_context {
	int device;
	unsigned long long id; /* 0 while it is not alive */
	unsigned int retained;
	int error;
	struct cu_stream *default_stream;
};

extern pthread_mutex_t standin_mutex;
extern struct standin_counts counts;

/* CU_OK if the driver is running. */
int driver_state(void);
/* The same, and the thread has a context that is alive and sound. */
int context_state(void);
struct cu_context *current_context(void);

static inline void unlock_at_return(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

#define LOCKED                                                                      \
	pthread_mutex_t *held_ __attribute__((cleanup(unlock_at_return), unused)) = \
		&standin_mutex;                                                     \
	pthread_mutex_lock(&standin_mutex)

#define TRY(call)                       \
	do {                            \
		int result_ = (call);   \
		if (result_)            \
			return result_; \
	} while (0)

/* See standin_hold(). It takes the mutex itself. */
void stay_if_held(const char *call);
/* For a call that a capture forbids. */
int refuse_in_capture(void);
/* Waits for all streams of the device, with the mutex released meanwhile. */
void await_device(int device);
void end_streams(const struct cu_context *context);

void free_allocations(const struct cu_context *context);
/* Where a copy finds these bytes, or NULL if they are not within one allocation. */
void *reach(uint64_t address, size_t size, bool *pageable);
bool is_on_device(uint64_t address);
